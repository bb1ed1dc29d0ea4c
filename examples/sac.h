#pragma once

// Soft Actor-Critic: learn from a replay buffer what each action is worth, and move a squashed Gaussian policy towards
// the valuable ones while keeping it as random as is affordable. sac.cc and embedded.cc train it.

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include "environments/environments.h"
#include "support/flags.h"
#include "support/progress.h"
#include "support/saving.h"

namespace sac {

using namespace sheaf;

inline constexpr std::int64_t largest_buffer = 1'000'000;
inline constexpr double discount = 0.99, tau = 0.005;

struct Settings {
  int random_steps, batch_size, width;
  double actor_rate, initial_alpha;
};
inline constexpr Settings for_pendulum = {100, 100, 64, 1e-3, 0.5};
/// CleanRL's.
inline constexpr Settings for_robots = {5000, 256, 256, 3e-4, 1};

inline nn::Sequential make_network(std::int64_t inputs, int width, std::int64_t outputs) {
  return {nn::Linear(inputs, width), nn::ReLU(), nn::Linear(width, width), nn::ReLU(), nn::Linear(width, outputs)};
}

/// Two estimates of an action's worth. Trusting the lower one keeps the actor from exploiting their errors.
struct Critics : nn::Module {
  Critics(std::int64_t inputs, int width)
      : first(make_network(inputs, width, 1)), second(make_network(inputs, width, 1)) {}

  nn::Sequential first, second;

  void members(nn::Members& member) override {
    member("first", first);
    member("second", second);
  }

  std::pair<Tensor, Tensor> operator()(const Tensor& obs, const Tensor& action) const {
    const Tensor both = cat({obs, action}, -1);
    return {first(both), second(both)};
  }

  Tensor lower(const Tensor& obs, const Tensor& action) const {
    const auto [a, b] = (*this)(obs, action);
    return minimum(a, b);
  }
};

struct Agent : nn::Module {
  Agent(const Settings& settings, Spaces given)
      : spaces(std::move(given)),
        network(make_network(spaces.observation_size, settings.width, 2 * spaces.action_size())),
        critics(spaces.observation_size + spaces.action_size(), settings.width),
        log_alpha(scalar(std::log(settings.initial_alpha), {.dtype = DType::f32})) {}

  Spaces spaces;
  nn::Sequential network;
  nn::NormalParamExtractor extract;
  Critics critics, targets = nn::clone(critics);
  /// The logarithm of what a unit of entropy is worth.
  nn::Parameter log_alpha;

  void members(nn::Members& member) override {
    member("network", network);
    member("critics", critics);
    member("targets", targets);
    member("log_alpha", log_alpha);
  }

  dist::TanhNormal policy(const Tensor& obs) const {
    const auto [loc, scale] = extract(network(obs));
    return {loc, scale, {.low = spaces.low, .high = spaces.high, .event_dims = 1}};
  }
};

inline Tensor critic_loss(const Agent& agent, const TensorDict& batch) {
  Tensor target;
  {
    const NoGrad no_grad;
    const auto [action, log_prob] = agent.policy(batch["next/obs"]).rsample_with_log_prob();
    const Tensor worth = agent.targets.lower(batch["next/obs"], action) - exp(agent.log_alpha) * log_prob.unsqueeze(-1);
    // If an episode only ran out of time, its next state still counts.
    target = batch["next/reward"] + discount * where(batch["next/terminated"], 0, worth);
  }
  const auto [first, second] = agent.critics(batch["obs"], batch["action"]);
  return nn::mse_loss(first, target) + nn::mse_loss(second, target);
}

/// The actor's loss, and the one that steers its entropy to the target.
inline Tensor actor_loss(const Agent& agent, const TensorDict& batch) {
  const auto [action, log_prob] = agent.policy(batch["obs"]).rsample_with_log_prob();
  agent.critics.requires_grad_(false);  // The gradient passes through them, but is not for them.
  const Tensor worth = agent.critics.lower(batch["obs"], action).squeeze(-1);
  agent.critics.requires_grad_(true);
  const std::int64_t target_entropy = -agent.spaces.action_size();
  return mean(exp(agent.log_alpha.detach()) * log_prob - worth) -
         agent.log_alpha * mean(log_prob.detach() + target_entropy);
}

inline void descend(optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}

/// An agent on a device, with its optimizers.
class Learner {
 public:
  Learner(const Settings& settings, const Spaces& spaces) : settings_(settings), agent_(settings, spaces) {
    agent_.to(spaces.low.device());
    actor_adam_.add_param_group({agent_.log_alpha}, {.lr = 1e-3});
    critic_weights_ = agent_.critics.state_dict();
    target_weights_ = agent_.targets.state_dict();
  }

  /// Sets "action" for "obs". While "is_exploring", that is any action at all.
  void act(TensorDict& td) const {
    const NoGrad no_grad;
    const Tensor obs = td["obs"];
    const Spaces& spaces = agent_.spaces;
    td.set("action",
           td.pop("is_exploring").as<bool>()
               ? lerp(spaces.low, spaces.high, rand({obs.size(0), spaces.action_size()}, {.device = obs.device()}))
               : agent_.policy(obs).sample());
  }

  void update(const ReplayBuffer& buffer) {
    const TensorDict batch = buffer.sample(settings_.batch_size);
    descend(critic_adam_, critic_loss(agent_, batch));
    descend(actor_adam_, actor_loss(agent_, batch));
    target_weights_.lerp_(critic_weights_, tau);
  }

  /// Evaluates the policy and saves it.
  void finish(const Flags& flags, Progress& progress, const std::vector<double>& returns) const {
    const Spaces& spaces = agent_.spaces;
    const auto squash = [&](const Tensor& loc, const Tensor& scale) {
      return dist::TanhNormal(loc, scale, {.low = spaces.low, .high = spaces.high}).greedy();
    };
    const nn::Sequential greedy{agent_.network, agent_.extract, squash};
    progress.finish(returns, evaluate(flags, greedy));
    save_policy(flags, agent_.network.state_dict(), greedy, spaces.observation_size);
  }

 private:
  Settings settings_;
  Agent agent_;
  optim::Adam critic_adam_{agent_.critics.parameters()},
      actor_adam_{agent_.network.parameters(), {.lr = settings_.actor_rate}};
  /// A state dict shares its module's memory, so these two stay current.
  TensorDict critic_weights_, target_weights_;
};

/// The one device that SAC uses.
inline Device device_of(const Flags& flags) {
  if (flags.group.size() > 1) throw Error("SAC runs in one process; it is PPO that takes --ranks");
  if (flags.devices.size() > 1)
    fmt::print("Its batches are too small to share, so SAC uses {} alone.\n", to_string(flags.devices[0]));
  return flags.devices[0];
}

}  // namespace sac
