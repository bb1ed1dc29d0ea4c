// Behaviour cloning: fit a Gaussian policy to the observations and actions in a file of your own, by making the
// recorded actions as likely as possible.

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "support/flags.h"
#include "support/saving.h"

using namespace sheaf;

namespace {

constexpr std::int64_t batch_size = 256, least_rows = 10, most_held_out = 10'000;
constexpr int width = 128, steps_between_tests = 50;
constexpr double first_rate = 3e-3;

struct Source {
  std::string path, obs_key, action_key;
};

// 1. Read the data.

/// The array that `flag` names, as f64, so that even large offsets can be taken out exactly.
Tensor numbers_at(const TensorDict& file, const std::string& key, const char* flag) {
  if (!file.get(key, none).is<Tensor>()) {
    std::string arrays;
    for (const auto& [name, value] : file.items({.include_nested = true})) {
      if (value.is<Tensor>()) arrays += fmt::format("\n  {} {}", name, to_string(value.as<Tensor>().shape()));
    }
    throw Error(fmt::format(R"({}: the file has no array of numbers "{}"; it has:{})", flag, key,
                            arrays.empty() ? " none" : arrays));
  }
  const Tensor numbers = file[key].to(DType::f64);
  if (numbers.dim() == 0 || numbers.numel() == 0)
    throw Error(
        fmt::format(R"({}: "{}" has shape {}, so it holds no rows of data)", flag, key, to_string(numbers.shape())));
  const Tensor faults = nonzero(~isfinite(numbers));
  if (faults.size(0) > 0) {
    const auto place = faults[0].to_vector<std::int64_t>();
    throw Error(fmt::format(R"({}: "{}" has {} in row {}, at {}; values that are not finite: {}; drop or fill them)",
                            flag, key, numbers[~isfinite(numbers)][0].item<double>(), place[0], to_string(Shape(place)),
                            faults.size(0)));
  }
  return numbers;
}

/// "obs" and "action", each [rows, features]. In the file, the rows may take several axes, such as episode and time.
TensorDict read_rows(const Source& source) {
  // `load` tells the format from the contents. Arrays that are mapped and never used cost nothing.
  const TensorDict file = load(source.path, {.mmap = true});
  Tensor obs = numbers_at(file, source.obs_key, "--obs"), action = numbers_at(file, source.action_key, "--action");
  const std::string shapes = fmt::format(R"("{}" has shape {} and "{}" {})", source.obs_key, to_string(obs.shape()),
                                         source.action_key, to_string(action.shape()));
  if (obs.dim() == 1) obs = obs.unsqueeze(-1);
  if (action.dim() == obs.dim() - 1) action = action.unsqueeze(-1);
  const Shape rows = obs.select(-1, 0).shape();
  if (action.select(-1, 0).shape() != rows)
    throw Error(
        shapes +
        ", but all axes before the last must match; give each observation one action, and one axis of features");
  if (rows.numel() < least_rows) throw Error(fmt::format("{}, but fitting takes at least {} rows", shapes, least_rows));
  if (!is_floating_point(file[source.action_key].dtype()))
    fmt::print(
        "These actions are whole numbers. If they are choices, a Categorical suits them better than a Gaussian.\n");
  return TensorDict({{"obs", obs}, {"action", action}}, rows).flatten();
}

// 2. Put every feature on one scale, so that one learning rate suits any units.

/// Gives each feature at `key` a mean of 0 and a deviation of 1, and notes in `scales` how to undo that.
void standardise(TensorDict& data, const std::string& key, TensorDict& scales) {
  const Tensor x = data[key], mean = x.mean(0), deviation = where(x.amax(0) > x.amin(0), x.std(0), 1.0);
  data.set(key, ((x - mean) / deviation).to(DType::f32));
  scales.set(key + "_mean", mean).set(key + "_std", deviation);
}

// 3. Train.

/// The mean over the rows. `batch` has the policy's "loc" and "scale" beside the recorded "action".
Tensor log_likelihood(const TensorDict& batch) {
  return dist::Normal(batch["loc"], batch["scale"], {.event_dims = 1}).log_prob(batch["action"]).mean();
}

void fit(const Source& source, const Flags& flags) {
  if (flags.group.size() > 1) throw Error("fit runs in one process; give it several --devices in place of --ranks");
  const Device device = flags.devices[0];
  TensorDict data = read_rows(source), scales;
  standardise(data, "obs", scales);
  standardise(data, "action", scales);
  const std::int64_t obs_size = data["obs"].size(1), action_size = data["action"].size(1);

  // Rows that training never sees tell whether the policy has learned or only memorised.
  data = data[randperm(data.numel())].to(device);
  const std::int64_t held_out_rows = std::min(data.numel() / 10, most_held_out);
  const TensorDict held_out = data[Slice(0, held_out_rows)], training = data[Slice(held_out_rows, none)];
  fmt::print("{} rows to train on and {} held out; observation size {}, action size {}\n", training.numel(),
             held_out.numel(), obs_size, action_size);

  // The network gives two numbers for each of the action's, and the extractor makes a mean and a positive scale of
  // them.
  const nn::Sequential network{nn::Linear(obs_size, width),        nn::ReLU(),
                               nn::Linear(width, width),           nn::ReLU(),
                               nn::Linear(width, 2 * action_size), nn::NormalParamExtractor()};
  const nn::TensorDictModule policy(network, {"obs"}, {"loc", "scale"});
  policy.to(device);
  // Each device takes a share of every batch.
  const parallel::DataParallel replicas(policy, flags.devices);
  optim::Adam adam(policy.parameters());

  // A density depends on the units, so this brings a log-likelihood back to those of the file.
  const double to_file_units = -log(scales["action_std"]).sum().item<double>();
  const auto test = [&] {
    const NoGrad no_grad;
    return log_likelihood(policy(TensorDict(held_out))).item<double>() + to_file_units;
  };
  double best_score = test();
  std::int64_t best_step = 0;
  TensorDict best_weights = network.state_dict().clone();

  SummaryWriter writer(flags.out, {.purge_step = 0});
  for (std::int64_t step = 1; step <= flags.steps; ++step) {
    const Tensor score =
        log_likelihood(replicas(training[randint(training.numel(), {batch_size}, {.device = device})]));
    adam.set_lr(first_rate * (1 - static_cast<double>(step - 1) / static_cast<double>(flags.steps)));
    adam.zero_grad();
    (-score).backward();
    nn::clip_grad_norm_(policy.parameters(), 1.0);
    adam.step();

    const bool is_new_tenth = 10 * step / flags.steps > 10 * (step - 1) / flags.steps;
    if (!is_new_tenth && step % steps_between_tests != 0) continue;
    const double held_out_score = test();
    writer.add_scalar("log_likelihood/training", score + to_file_units, step);
    writer.add_scalar("log_likelihood/held_out", held_out_score, step);
    if (held_out_score > best_score) {
      best_score = held_out_score;
      best_step = step;
      best_weights = network.state_dict().clone();
    }
    if (!is_new_tenth) continue;
    fmt::print("step {:>7}   log-likelihood: training {:8.3f}, held out {:8.3f}\n", step,
               score.item<double>() + to_file_units, held_out_score);
    std::fflush(stdout);
  }

  // 4. Save the weights that did best, with the scales that they need.
  const Tensor blind = dist::Normal(0.0, 1.0).log_prob(held_out["action"]).sum(1).mean();
  fmt::print("\nHeld-out log-likelihood: {:.3f} per row, at step {} (ignoring the observations gives {:.3f})\n",
             best_score, best_step, blind.item<double>() + to_file_units);
  network.load_state_dict(best_weights);
  const TensorDict units = scales.to(device).apply([](const Tensor& x) { return x.to(DType::f32); });
  const nn::Sequential greedy{
      [=](const Tensor& obs) { return (obs - units["obs_mean"]) / units["obs_std"]; }, network,
      [=](const Tensor& loc, const Tensor& /*scale*/) { return units["action_mean"] + units["action_std"] * loc; }};
  save_policy(flags, best_weights.update(scales), greedy, obs_size);
}

}  // namespace

int main(int argc, char** argv) {
  Source source;
  return run_example(argc, argv, "Behaviour cloning", {.steps = 3000, .out = "runs/fit"},
                     [&](const Flags& flags) { fit(source, flags); },
                     {{"DATA", "A .npz, .safetensors or .pt file", &source.path},
                      {"--obs", "The key of the observations, [rows..., features]", &source.obs_key},
                      {"--action", "The key of the actions, [rows..., features] or [rows...]", &source.action_key}});
}
