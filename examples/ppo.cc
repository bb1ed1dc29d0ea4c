// PPO on Pendulum: collect a rollout with a Gaussian policy, work out which actions went better than expected, and
// nudge the policy towards those, a little at a time.

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include "pendulum.h"
#include "support/flags.h"
#include "support/progress.h"
#include "support/saving.h"

using namespace sheaf;

namespace {

constexpr int environments = 4;
constexpr int rollout_steps = 4096;
constexpr int checkpoint_steps = 25 * rollout_steps;
constexpr int epochs = 2;
constexpr int minibatches = 16;
constexpr double discount = 0.95, trace_decay = 0.95, reward_scale = 0.1;
constexpr double max_ratio_change = 0.2, max_grad_norm = 0.5;
constexpr CaptureOptions everywhere = {.replay_on_cpu = true};

nn::Sequential make_network(int outputs) {
  return {nn::Linear(Pendulums::observation_size, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(),
          nn::Linear(64, outputs)};
}

// A keyed module reads its inputs from a TensorDict and writes its results there. Modules are values, and copies share
// their parameters, so `actor` and `both` train the very weights of `network`.
struct Agent {
  nn::RunningNorm normalizer{Pendulums::observation_size};
  nn::Sequential network = make_network(2);
  nn::TensorDictModule actor{
      nn::Sequential{normalizer, network, nn::NormalParamExtractor({.scale_mapping = "biased_softplus_2.0"})},
      {"obs"},
      {"loc", "scale"}};
  nn::TensorDictModule critic{nn::Sequential{normalizer, make_network(1)}, {"obs"}, {"value"}};
  nn::TensorDictSequential both{actor, critic};
};

/// Plays the policy. Each step is a TensorDict of batch size [environments], and becomes one row of the rollout.
TensorDict collect_rollout(const Agent& agent, CapturedStep& act, Pendulums& pendulums, int length) {
  const NoGrad no_grad;
  // The first write gives it its keys.
  TensorDict rollout({}, {length, environments});
  for (int time = 0; time < length; ++time) {
    TensorDict td({{"obs", pendulums.observe()}}, {environments});
    act(td);
    pendulums.step(td);
    rollout.set_at(time, td);
  }

  // The critic can judge all steps at once. A keyed module also takes plain tensors.
  const Tensor value = agent.critic(rollout["obs"]), next_value = roll(value, -1, 0);
  // A step leads to the next row, unless it ends its episode or the rollout. Episodes only run out of time, and none
  // terminates, so the value of the last state still counts.
  const Tensor is_last = rollout["next/done"].squeeze(-1).clone();
  is_last[-1].fill_(true);
  next_value.index_put_({is_last}, agent.critic(rollout["next/obs"][is_last]));
  const auto [advantage, target] =
      gae(reward_scale * rollout["next/reward"], value, next_value, rollout["next/done"],
          zeros_like(rollout["next/done"]), {.gamma = discount, .lmbda = trace_decay, .time_dim = 0});
  rollout.set("advantage", advantage).set("target", target);
  rollout.set("log_prob", dist::Normal(rollout["loc"], rollout["scale"]).log_prob(rollout["action"]));
  return rollout.select({"obs", "action", "log_prob", "advantage", "target"}).flatten();
}

/// `batch` holds the rollout's entries, and the networks' current "loc", "scale" and "value".
Tensor ppo_loss(const TensorDict& batch) {
  const Tensor advantage = (batch["advantage"] - batch["advantage"].mean()) / (batch["advantage"].std() + 1e-8);
  const Tensor ratio = exp(dist::Normal(batch["loc"], batch["scale"]).log_prob(batch["action"]) - batch["log_prob"]);
  const Tensor gain = minimum(ratio * advantage, clamp(ratio, 1 - max_ratio_change, 1 + max_ratio_change) * advantage);
  return 0.5 * nn::mse_loss(batch["value"], batch["target"]) - gain.mean();
}

/// The policy's network with the normalisation folded into its first layer, so that it takes raw observations.
nn::Sequential standalone_policy(const Agent& agent) {
  const NoGrad no_grad;
  nn::Sequential policy = nn::clone(agent.network);
  const auto& first = policy.at<nn::Linear>(0);
  first.weight /= agent.normalizer.scale();
  first.bias -= matmul(first.weight, agent.normalizer.mean.to(DType::f32));
  return policy;
}

/// Either way, each device takes a share of the rows, and the gradients are those of all rows together.
nn::TensorDictSequential replicate(const nn::KeyedModule& module, const Flags& flags) {
  if (flags.group.size() == 1)
    return nn::TensorDictSequential(parallel::DataParallel(module, flags.devices, {.capture = everywhere}));
  // All ranks show their normalizers the same observations.
  return nn::TensorDictSequential(parallel::DistributedDataParallel(module, flags.group, {.broadcast_buffers = false}));
}

std::string checkpoint_path(const Flags& flags) { return flags.out + "/checkpoint.safetensors"; }

/// A checkpoint is a TensorDict of all that the next step depends on. Ranks share the weights and the optimizer, but
/// each has its own pendulums and random numbers.
void save_checkpoint(const Flags& flags, std::int64_t steps, const Agent& agent, const optim::Adam& adam,
                     const Pendulums& pendulums) {
  const TensorDict own = {{"pendulums", pendulums.state_dict()}, {"rng", get_rng_state()}};
  const TensorDict checkpoint = {{"steps", steps},
                                 {"agent", agent.both.state_dict()},
                                 {"adam", adam.state_dict()},
                                 {"ranks", flags.group.gather(List::of(own))}};
  if (flags.group.rank() == 0) save(checkpoint, checkpoint_path(flags));
}

/// Returns the steps that were done.
std::int64_t load_checkpoint(const Flags& flags, const Agent& agent, optim::Adam& adam, Pendulums& pendulums) {
  const TensorDict checkpoint = load(checkpoint_path(flags));
  try {
    const Value ranks = checkpoint.get("ranks");
    if (std::cmp_not_equal(ranks.size(), flags.group.size()))
      throw Error(fmt::format("it needs --ranks {}, as when it was saved", ranks.size()));
    const auto own = ranks[flags.group.rank()].as<TensorDict>();
    agent.both.load_state_dict(checkpoint.child("agent"));
    adam.load_state_dict(checkpoint.child("adam"));
    pendulums.load_state_dict(own.child("pendulums"));
    set_rng_state(own["rng"]);
    return checkpoint.get("steps").as<std::int64_t>();
  } catch (const Error& error) {
    throw Error(fmt::format("--resume: {} is no checkpoint of this run: {}", checkpoint_path(flags), error.what()));
  }
}

void train(const Flags& flags, bool resume) {
  const Device device = flags.devices[0];
  const Agent agent;
  agent.both.to(device);
  const bool is_alone = flags.devices.size() == 1 && flags.group.size() == 1;
  const nn::TensorDictSequential networks = is_alone ? agent.both : replicate(agent.both, flags);
  const std::vector<Tensor> parameters = agent.both.parameters();
  optim::Adam adam(agent.both.named_parameters(), {.lr = 1e-3});

  const auto learn = [&](TensorDict& batch) {
    networks(batch);
    adam.zero_grad();
    ppo_loss(batch).backward();
    nn::clip_grad_norm_(parameters, max_grad_norm);
    adam.step();
  };
  const auto choose = [&](TensorDict& td) {
    agent.actor(td);
    td.set("action", dist::Normal(td["loc"], td["scale"]).sample());
  };
  // Each of these is recorded once, and then replayed. On several devices, each replica replays its own part instead.
  CapturedStep update(device, learn, everywhere), act(device, choose, everywhere);

  Pendulums pendulums(environments, flags.seed + 1, device);
  std::int64_t steps = resume ? load_checkpoint(flags, agent, adam, pendulums) : 0;
  if (resume && flags.group.rank() == 0) fmt::print("Resuming at step {}, with the checkpoint's seed\n", steps);
  Progress progress(flags.steps, steps, pendulums.returns().size());
  while (steps < flags.steps) {
    const TensorDict rollout =
        collect_rollout(agent, act, pendulums, rollout_steps / environments / flags.group.size());
    for (int epoch = 0; epoch < epochs; ++epoch) {
      for (TensorDict& batch : rollout[randperm(rollout.numel(), {.device = device})].chunk(minibatches))
        flags.devices.size() == 1 ? update(batch) : learn(batch);
    }
    // Only now, so that the stored log-probabilities held throughout the epochs.
    const Tensor seen = rollout["obs"];
    agent.normalizer.update(flags.group.size() == 1 ? seen : flags.group.gather(seen).as<Tensor>().to(device));
    steps += rollout_steps;
    if (steps % checkpoint_steps == 0 || steps >= flags.steps) save_checkpoint(flags, steps, agent, adam, pendulums);
    if (flags.group.rank() == 0) progress.report(steps, pendulums.returns());
  }
  if (flags.group.rank() != 0) return;

  // Output 0 is the mean torque.
  const auto torque = [](const Tensor& outputs) {
    return clamp(outputs.narrow(-1, 0, 1), -Pendulums::max_torque, Pendulums::max_torque);
  };
  const nn::Sequential policy = standalone_policy(agent), greedy{policy, torque};
  progress.finish(pendulums.returns(), evaluate(device, greedy));
  save_policy(flags, policy.state_dict(), greedy, Pendulums::observation_size);
}

}  // namespace

int main(int argc, char** argv) {
  bool resume = false;
  return run_example(argc, argv, "PPO on Pendulum", {.steps = 75 * rollout_steps, .out = "runs/ppo"},
                     [&](const Flags& flags) { train(flags, resume); },
                     {{"--resume", "Go on from checkpoint.safetensors in --out, up to --steps in all", &resume}});
}
