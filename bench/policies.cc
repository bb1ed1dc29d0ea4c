// A Gaussian policy with 17 inputs, two tanh layers and 6 actions. The sizes are the batch and the layers' width.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>

#include "bench/updates.h"
#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

constexpr int observations = 17, actions = 6;

nn::Sequential make_policy(const Run& run) {
  const std::int64_t width = run.size[1];
  nn::Sequential policy{nn::Linear(observations, width), nn::Tanh(),
                        nn::Linear(width, width),        nn::Tanh(),
                        nn::Linear(width, 2 * actions),  nn::NormalParamExtractor()};
  policy.to(run.device);
  return policy;
}

std::int64_t forward_flops(const Run& run) {
  return 2 * run.size[0] * run.size[1] * (observations + run.size[1] + 2 * actions);
}

/// Gives the distribution's parameters and a sample.
std::tuple<Tensor, Tensor, Tensor> act(const nn::Sequential& policy, const Tensor& obs) {
  const NoGrad no_grad;
  auto [loc, scale] = policy(obs).unpack<Tensor, Tensor>();
  Tensor action = dist::Normal(loc, scale).sample();
  return {std::move(loc), std::move(scale), std::move(action)};
}

/// Times each call by itself, the clock's own cost included. The first is cold only if nothing ran before it.
void measure_latency(const Run& run, bool is_captured) {
  const nn::Sequential policy = make_policy(run);
  const Tensor obs = run.randn({run.size[0], observations}), action = run.randn({run.size[0], actions});
  // As in a control loop, the step's input and output stay where they are.
  CapturedStep captured(run.device, [&](TensorDict&) { action.copy_(std::get<2>(act(policy, obs))); },
                        {.replay_on_cpu = true});
  const auto time_one = [&] {
    const auto start = std::chrono::steady_clock::now();
    is_captured ? void(captured()) : void(act(policy, obs));
    synchronize(run.device);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  static std::map<bool, double> first_calls;
  const double first = first_calls.try_emplace(run.device.is_cuda(), time_one()).first->second;
  for (int i = 0; i < 3; ++i) time_one();
  std::vector<double> times;
  times.reserve(static_cast<std::size_t>(run.state.max_iterations));
  while (run.state.KeepRunning()) times.push_back(time_one());
  std::sort(times.begin(), times.end());
  run.state.counters = {{"first_us", first},
                        {"median_us", times[times.size() / 2]},
                        {"p99.9_us", times[times.size() * 999 / 1000]},
                        {"worst_us", times.back()}};
}

void train(const Run& run, const nn::Sequential& weights, const auto& policy, bool is_captured = false) {
  optim::Adam adam(weights.parameters());
  const Tensor obs = run.randn({run.size[0], observations}), action = run.randn({run.size[0], actions});
  const auto step = [&] {
    const auto [loc, scale] = policy(obs).template unpack<Tensor, Tensor>();
    Tensor loss = -dist::Normal(loc, scale).log_prob(action).mean();
    adam.zero_grad();
    loss.backward();
    adam.step();
    return loss;
  };
  TensorDict inputs = weights.state_dict();
  inputs.set("obs", obs).set("action", action);
  CapturedStep captured(run.device, [&](TensorDict& td) { td.set("loss", step()); }, {.replay_on_cpu = true});
  if (is_captured) {
    run.measure([&] { return captured(); }, inputs);
  } else {
    run.measure(step, inputs);
  }
  // The first layer's input needs no gradient.
  run.count_flops(3 * forward_flops(run) - 2 * run.size.numel() * observations);
}

/// A walking robot's policy, loaded from an ONNX file. The sizes are the batch and those of the layers.
void act_from_onnx(const Run& run) {
  nn::Sequential network;
  for (int i = 1; i + 1 < run.size.size(); ++i) {
    if (i > 1) network.push_back(nn::ELU());
    network.push_back(nn::Linear(run.size[i], run.size[i + 1]));
  }
  const Tensor obs = run.randn({run.size[0], run.size[1]});
  const std::string path = std::filesystem::temp_directory_path() / "sheaf_bench.onnx";
  nn::save_onnx(nn::TensorDictModule(network, {"obs"}, {"action"}), {{"obs", obs.cpu()}}, path);
  const nn::OnnxModule policy = nn::load_onnx(path);
  policy.to(run.device);
  const NoGrad no_grad;
  run.measure([&] { return policy(obs); }, {{"obs", obs}});
}

using MakeUpdate = Update (*)(const Shape&, Device);

void add_captured(const std::string& name, const std::vector<Shape>& sizes, MakeUpdate make,
                  const CapturePasses& passes = {}) {
  add(name, sizes, [=](const Run& run) {
    const Update update = make(run.size, run.device);
    for (int i = 0; i < 2; ++i) update.step();
    CapturedStep step(run.device, [&](TensorDict& td) { td.set("results", update.step()); },
                      {.replay_on_cpu = true, .passes = passes});
    run.measure([&] { return step(); });
    const CapturePlan plan = step.plan();
    run.state.SetLabel(std::to_string(plan.launches) + " launches, " + std::to_string(plan.longest_chain) +
                       " in a row");
  });
}

void add_update(const std::string& name, const std::vector<Shape>& sizes, MakeUpdate make) {
  add(name, sizes, [=](const Run& run) {
    const Update update = make(run.size, run.device);
    run.measure(update.step, update.inputs);
  });
  add_captured("captured_" + name, sizes, make);
}

/// Both sides of each choice that only a real GPU can settle.
void add_capture_choices() {
  add_captured("one_branch_sac", {{256, 17, 6, 256}}, sac_update, {.branches = false});
  add_captured("unfused_sac", {{256, 17, 6, 256}}, sac_update, {.chains = false, .sums = false});
  add_captured("unfused_reward", {{65536, 12}}, reward_terms, {.chains = false});
  for (const bool has_tail : {true, false}) {
    add(has_tail ? "tanh_in_product" : "tanh_after_product", {{1, 64}, {16, 256}, {256, 64}}, [=](const Run& run) {
      const Tensor x = run.randn(run.size), weight = run.randn({run.size[1], run.size[1]}), out = empty_like(x);
      // Enough layers to outweigh the graph's own launch.
      const auto layers = [&](TensorDict&) {
        Tensor y = x;
        for (int i = 0; i < 16; ++i) y = tanh(linear(y, weight, weight[0]));
        out.copy_(y);
      };
      CapturedStep step(run.device, layers, {.replay_on_cpu = true, .passes = {.tails = has_tail}});
      run.measure([&] { return step(); });
    });
  }
}

}  // namespace

void add_policies() {
  add("act_latency", {{1, 64}}, [](const Run& run) { measure_latency(run, false); });
  add("captured_act_latency", {{1, 64}}, [](const Run& run) { measure_latency(run, true); });
  add("act", {{1, 64}, {10, 64}}, [](const Run& run) {
    const nn::Sequential policy = make_policy(run);
    const Tensor obs = run.randn({run.size[0], observations});
    TensorDict inputs = policy.state_dict();
    run.measure([&] { return act(policy, obs); }, inputs.set("obs", obs));
    run.count_flops(forward_flops(run));
  });
  add("onnx", {{1, 45, 512, 256, 128, 12}}, act_from_onnx);
  add("step", {{64, 64}, {640, 64}, {256, 256}, {2560, 256}, {4096, 256}, {40960, 256}}, [](const Run& run) {
    const nn::Sequential policy = make_policy(run);
    train(run, policy, policy);
  });
  add("captured_step", {{64, 64}, {256, 256}, {4096, 256}}, [](const Run& run) {
    const nn::Sequential policy = make_policy(run);
    train(run, policy, policy, /*is_captured=*/true);
  });
  const auto on_two = [](const Run& run) {
    const nn::Sequential policy = make_policy(run);
    train(run, policy, parallel::DataParallel(policy, {run.device, run.device.is_cuda() ? "cuda:1" : "cpu:1"}));
  };
  add("step_on_two", {{4096, 256}}, on_two, /*gpus=*/2);

  add_update("sac", {{100, 3, 1, 64}, {256, 17, 6, 256}}, sac_update);
  add_update("act_and_value", {{4, 17, 6, 64}}, act_and_value);
  add_update("ppo_tanh", {{64, 6, 17, 64, 64}}, ppo_tanh_update);
  add_update("ppo_elu", {{6144, 12, 48, 512, 256, 128}}, ppo_elu_update);
  add_update("lstm", {{32, 16, 17, 64}, {24, 256, 48, 256}}, lstm_update);
  add_update("transformer", {{16, 32, 128, 4}}, transformer_update);
  add_update("reward", {{16, 12}, {65536, 12}}, reward_terms);
  add_capture_choices();
}

}  // namespace sheaf::bench
