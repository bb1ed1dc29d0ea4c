// PPO: collect a rollout with a Gaussian policy, work out which actions went better than expected, and nudge the policy
// towards those, a little at a time.

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include <numbers>

#include "environments/environments.h"
#include "support/flags.h"
#include "support/progress.h"
#include "support/saving.h"

using namespace sheaf;

namespace {

constexpr int environment_count = 4;
constexpr int checkpoint_steps = 102'400;
constexpr double trace_decay = 0.95, max_change = 0.2, max_grad_norm = 0.5;
constexpr CaptureOptions everywhere = {.replay_on_cpu = true};

struct Settings {
  int rollout_steps, epochs, minibatches;
  double discount;
  optim::AdamOptions adam;
  /// CleanRL's details: tanh networks that start orthogonal, a scale that ignores the observation, clipped observations
  /// and values, rewards scaled by the spread of the returns, and a rate that falls to 0.
  bool is_cleanrl;
};
const Settings for_pendulum = {4096, 2, 16, 0.95, {.lr = 1e-3}, false};
const Settings for_robots = {2048, 10, 32, 0.99, {.lr = 3e-4, .eps = 1e-5}, true};

nn::Sequential make_network(const Settings& settings, std::int64_t inputs, std::int64_t outputs, double last_gain) {
  if (!settings.is_cleanrl)
    return {nn::Linear(inputs, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, outputs)};
  nn::Sequential network{nn::Linear(inputs, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, outputs)};
  for (const int i : {0, 2, 4}) {
    nn::init::orthogonal_(network.at<nn::Linear>(i).weight, i == 4 ? last_gain : std::numbers::sqrt2);
    nn::init::zeros_(network.at<nn::Linear>(i).bias);
  }
  return network;
}

/// Gives a mean its scale, which is a parameter.
struct LearnedScale : nn::Module {
  explicit LearnedScale(std::int64_t size) : log_std(zeros({size})) {}
  void members(nn::Members& member) override { member("log_std", log_std); }
  std::tuple<Tensor, Tensor> operator()(const Tensor& loc) const { return {loc, exp(log_std).expand(loc.shape())}; }

  nn::Parameter log_std;
};

// A keyed module reads its inputs from a TensorDict and writes its results there. Modules are values, and copies share
// their parameters, so `actor` and `both` train the very weights of `network`.
struct Agent {
  const Settings& settings;
  Spaces spaces;
  nn::RunningNorm normalizer{spaces.observation_size,
                             {.clip = settings.is_cleanrl ? std::optional(10.0) : std::nullopt}};
  nn::Sequential network =
      make_network(settings, spaces.observation_size, (settings.is_cleanrl ? 1 : 2) * spaces.action_size(), 0.01);
  nn::TensorDictModule actor{
      settings.is_cleanrl
          ? nn::Sequential{normalizer, network, LearnedScale(spaces.action_size())}
          : nn::Sequential{normalizer, network, nn::NormalParamExtractor({.scale_mapping = "biased_softplus_2.0"})},
      {"obs"},
      {"loc", "scale"}};
  nn::TensorDictModule critic{
      nn::Sequential{normalizer, make_network(settings, spaces.observation_size, 1, 1)}, {"obs"}, {"value"}};
  nn::TensorDictSequential both{actor, critic};
  nn::RunningNorm returns{1, {.device = spaces.low.device()}};
};

/// The rows of all ranks, so that their statistics stay the same.
Tensor from_all_ranks(const Flags& flags, const Tensor& rows) {
  return flags.group.size() == 1 ? rows : flags.group.gather(rows).as<Tensor>().to(rows.device());
}

Tensor log_prob_of(const TensorDict& td) {
  return dist::Normal(td["loc"], td["scale"], {.event_dims = 1}).log_prob(td["action"]).unsqueeze(-1);
}

/// Plays the policy. Each step is a TensorDict of batch size [environments], and becomes one row of the rollout.
TensorDict collect_rollout(CapturedStep& act, Environments& environments, int length) {
  const NoGrad no_grad;
  // The first write gives it its keys.
  TensorDict rollout({}, {length, environment_count});
  for (int time = 0; time < length; ++time) {
    TensorDict td({{"obs", environments.observe()}}, {environment_count});
    act(td);
    environments.step(td);
    rollout.set_at(time, td);
  }
  return rollout;
}

/// Gives the rows to learn from, each with how much better than expected it went.
TensorDict judge_rollout(const Flags& flags, const Agent& agent, TensorDict rollout) {
  const NoGrad no_grad;
  const Tensor done = rollout["next/done"], terminated = rollout["next/terminated"];
  Tensor reward = 0.1 * rollout["next/reward"];
  if (agent.settings.is_cleanrl) {
    // With no values and no decay, an advantage is the discounted return.
    const Tensor raw = rollout["next/reward"], nothing = zeros_like(raw);
    const GaeOptions plain = {.gamma = agent.settings.discount, .lmbda = 1, .time_dim = 0};
    agent.returns.update(from_all_ranks(flags, gae(raw, nothing, nothing, done, done, plain).advantage));
    reward = clamp(raw / agent.returns.scale().to(DType::f32), -10, 10);
  }
  // The critic can judge all steps at once. A keyed module also takes plain tensors.
  const Tensor value = agent.critic(rollout["obs"]), next_value = roll(value, -1, 0);
  // A step leads to the next row, unless it ends its episode or the rollout. If the episode only ran out of time, the
  // value of its last state still counts.
  const Tensor is_last = done.squeeze(-1).clone();
  is_last[-1].fill_(true);
  next_value.index_put_({is_last}, agent.critic(rollout["next/obs"][is_last]));
  const auto [advantage, target] = gae(reward, value, next_value, done, terminated,
                                       {.gamma = agent.settings.discount, .lmbda = trace_decay, .time_dim = 0});
  rollout.set("advantage", advantage)
      .set("target", target)
      .set("old_value", value)
      .set("log_prob", log_prob_of(rollout));
  return rollout.select({"obs", "action", "log_prob", "advantage", "target", "old_value"}).flatten();
}

/// `batch` holds the rollout's entries, and the networks' current "loc", "scale" and "value".
Tensor ppo_loss(const Settings& settings, const TensorDict& batch) {
  const Tensor advantage = (batch["advantage"] - batch["advantage"].mean()) / (batch["advantage"].std() + 1e-8);
  const Tensor ratio = exp(log_prob_of(batch) - batch["log_prob"]);
  const Tensor gain = minimum(ratio * advantage, clamp(ratio, 1 - max_change, 1 + max_change) * advantage).mean();
  if (!settings.is_cleanrl) return 0.5 * nn::mse_loss(batch["value"], batch["target"]) - gain;
  const Tensor near_old = batch["old_value"] + clamp(batch["value"] - batch["old_value"], -max_change, max_change);
  return 0.25 * maximum(square(batch["value"] - batch["target"]), square(near_old - batch["target"])).mean() - gain;
}

/// The weights for Python. Unless the normalisation clips, it is folded into the first layer.
TensorDict weights_of(const Agent& agent) {
  if (agent.settings.is_cleanrl) return nn::Sequential{agent.normalizer, agent.network}.state_dict();
  const NoGrad no_grad;
  const nn::Sequential policy = nn::clone(agent.network);
  const auto& first = policy.at<nn::Linear>(0);
  first.weight /= agent.normalizer.scale();
  first.bias -= matmul(first.weight, agent.normalizer.mean.to(DType::f32));
  return policy.state_dict();
}

/// Either way, each device takes a share of the rows, and the gradients are those of all rows together.
nn::TensorDictSequential replicate(const nn::KeyedModule& module, const Flags& flags) {
  if (flags.group.size() == 1)
    return nn::TensorDictSequential(parallel::DataParallel(module, flags.devices, {.capture = everywhere}));
  // All ranks show their normalizers the same observations.
  return nn::TensorDictSequential(parallel::DistributedDataParallel(module, flags.group, {.broadcast_buffers = false}));
}

std::string checkpoint_path(const Flags& flags) { return flags.out + "/checkpoint.safetensors"; }

const char* environments_key(const Flags& flags) { return flags.has_robot() ? "robots" : "pendulums"; }

/// A checkpoint is a TensorDict of all that the next step depends on. Ranks share the weights and the optimizer, but
/// each has its own environments and random numbers.
void save_checkpoint(const Flags& flags, std::int64_t steps, const Agent& agent, const optim::Adam& adam,
                     const Environments& environments) {
  const TensorDict own = {{environments_key(flags), environments.state_dict()}, {"rng", get_rng_state()}};
  TensorDict checkpoint = {{"steps", steps},
                           {"agent", agent.both.state_dict()},
                           {"adam", adam.state_dict()},
                           {"ranks", flags.group.gather(List::of(own))}};
  if (agent.settings.is_cleanrl) checkpoint.set("returns", agent.returns.state_dict());
  if (flags.group.rank() == 0) save(checkpoint, checkpoint_path(flags));
}

/// Returns the steps that were done.
std::int64_t load_checkpoint(const Flags& flags, const Agent& agent, optim::Adam& adam, Environments& environments) {
  const TensorDict checkpoint = load(checkpoint_path(flags));
  try {
    const Value ranks = checkpoint.get("ranks");
    if (std::cmp_not_equal(ranks.size(), flags.group.size()))
      throw Error(fmt::format("it needs --ranks {}, as when it was saved", ranks.size()));
    const auto own = ranks[flags.group.rank()].as<TensorDict>();
    if (!own.contains(environments_key(flags)))
      throw Error("it needs --env " + own.get("robots/task", "Pendulum").as<std::string>());
    environments.load_state_dict(own.child(environments_key(flags)));
    agent.both.load_state_dict(checkpoint.child("agent"));
    if (agent.settings.is_cleanrl) agent.returns.load_state_dict(checkpoint.child("returns"));
    adam.load_state_dict(checkpoint.child("adam"));
    set_rng_state(own["rng"]);
    return checkpoint.get("steps").as<std::int64_t>();
  } catch (const Error& error) {
    throw Error(fmt::format("--resume: {} is no checkpoint of this run: {}", checkpoint_path(flags), error.what()));
  }
}

void train(const Flags& flags, bool resume) {
  const Device device = flags.devices[0];
  const Settings& settings = flags.has_robot() ? for_robots : for_pendulum;
  const auto environments = make_environments(flags, environment_count, flags.seed + 1);
  const Agent agent{settings, environments->spaces()};
  agent.both.to(device);
  const bool is_alone = flags.devices.size() == 1 && flags.group.size() == 1;
  const nn::TensorDictSequential networks = is_alone ? agent.both : replicate(agent.both, flags);
  const std::vector<Tensor> parameters = agent.both.parameters();
  optim::Adam adam(agent.both.named_parameters(), settings.adam);

  const Tensor last_loss = zeros({}, {.device = device});
  const auto learn = [&](TensorDict& batch) {
    networks(batch);
    adam.zero_grad();
    const Tensor loss = ppo_loss(settings, batch);
    loss.backward();
    nn::clip_grad_norm_(parameters, max_grad_norm);
    adam.step();
    last_loss.copy_(loss.detach());
  };
  const auto choose = [&](TensorDict& td) {
    agent.actor(td);
    td.set("action", dist::Normal(td["loc"], td["scale"]).sample());
  };
  // Each of these is recorded once, and then replayed. On several devices, each replica replays its own part instead.
  CapturedStep update(device, learn, everywhere), act(device, choose, everywhere);

  std::int64_t steps = resume ? load_checkpoint(flags, agent, adam, *environments) : 0;
  if (resume && flags.group.rank() == 0) fmt::print("Resuming at step {}, with the checkpoint's seed\n", steps);
  std::optional<Progress> progress;
  if (flags.group.rank() == 0) progress.emplace(flags, steps, environments->returns().size());
  // A shorter run is the start of one of a million steps, so that it can be resumed as that.
  const double horizon = std::max(static_cast<double>(flags.steps), 1e6);
  while (steps < flags.steps) {
    if (settings.is_cleanrl) adam.set_lr(settings.adam.lr * (1 - static_cast<double>(steps) / horizon));
    const int length = settings.rollout_steps / environment_count / flags.group.size();
    const TensorDict rollout = judge_rollout(flags, agent, collect_rollout(act, *environments, length));
    for (int epoch = 0; epoch < settings.epochs; ++epoch) {
      for (TensorDict& batch : rollout[randperm(rollout.numel(), {.device = device})].chunk(settings.minibatches))
        flags.devices.size() == 1 ? update(batch) : learn(batch);
    }
    // Only now, so that the stored log-probabilities held throughout the epochs.
    agent.normalizer.update(from_all_ranks(flags, rollout["obs"]));
    steps += settings.rollout_steps;
    if (progress)
      progress->log.add_scalar("losses/total", last_loss, steps), progress->report(steps, environments->returns());
    if (steps % checkpoint_steps != 0 && steps < flags.steps) continue;
    if (!isfinite(last_loss).item<bool>())
      throw Error("training has diverged: the loss is not finite, so nothing more is saved");
    save_checkpoint(flags, steps, agent, adam, *environments);
  }
  if (!progress) return;

  // The network's first outputs are the mean action.
  const Spaces& spaces = agent.spaces;
  const auto bounded = [&](const Tensor& outputs) {
    return clamp(outputs.narrow(-1, 0, spaces.action_size()), spaces.low, spaces.high);
  };
  const nn::Sequential greedy{agent.normalizer, agent.network, bounded};
  progress->finish(environments->returns(), evaluate(flags, greedy));
  save_policy(flags, weights_of(agent), greedy, spaces.observation_size);
}

}  // namespace

int main(int argc, char** argv) {
  bool resume = false;
  return run_example(argc, argv, "PPO", {.steps = 307'200, .out = "runs/ppo", .env = "Pendulum"},
                     [&](const Flags& flags) { train(flags, resume); },
                     {{"--resume", "Go on from checkpoint.safetensors in --out, up to --steps in all", &resume}});
}
