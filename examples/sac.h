#pragma once

// Soft Actor-Critic: learn from a replay buffer what each action is worth, and move a squashed Gaussian policy towards
// the valuable ones while keeping it as random as is affordable. sac.cc and embedded.cc train it on Pendulum.

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include "pendulum.h"
#include "support/flags.h"
#include "support/progress.h"
#include "support/saving.h"

namespace sac {

using namespace sheaf;

inline constexpr int random_steps = 100;
inline constexpr int batch_size = 100;
inline constexpr std::int64_t largest_buffer = 1'000'000;
inline constexpr double discount = 0.99, tau = 0.005, target_entropy = -1, initial_alpha = 0.5;

inline nn::Sequential make_network(int inputs, int outputs) {
  return {nn::Linear(inputs, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, outputs)};
}

/// Two estimates of an action's worth. Trusting the lower one keeps the actor from exploiting their errors.
struct Critics : nn::Module {
  nn::Sequential first = make_network(Pendulums::observation_size + 1, 1),
                 second = make_network(Pendulums::observation_size + 1, 1);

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
  nn::Sequential network = make_network(Pendulums::observation_size, 2);
  nn::NormalParamExtractor extract;
  Critics critics, targets = nn::clone(critics);
  /// The logarithm of what a unit of entropy is worth.
  nn::Parameter log_alpha{scalar(std::log(initial_alpha), {.dtype = DType::f32})};

  void members(nn::Members& member) override {
    member("network", network);
    member("critics", critics);
    member("targets", targets);
    member("log_alpha", log_alpha);
  }

  dist::TanhNormal policy(const Tensor& obs) const {
    const auto [loc, scale] = extract(network(obs));
    return {loc, scale, {.low = -Pendulums::max_torque, .high = Pendulums::max_torque}};
  }
};

inline Tensor critic_loss(const Agent& agent, const TensorDict& batch) {
  Tensor target;
  {
    const NoGrad no_grad;
    const auto [action, log_prob] = agent.policy(batch["next/obs"]).rsample_with_log_prob();
    // Episodes only run out of time, so the next state always counts.
    target = batch["next/reward"] +
             discount * (agent.targets.lower(batch["next/obs"], action) - exp(agent.log_alpha) * log_prob);
  }
  const auto [first, second] = agent.critics(batch["obs"], batch["action"]);
  return nn::mse_loss(first, target) + nn::mse_loss(second, target);
}

/// The actor's loss, and the one that steers its entropy to the target.
inline Tensor actor_loss(const Agent& agent, const TensorDict& batch) {
  const auto [action, log_prob] = agent.policy(batch["obs"]).rsample_with_log_prob();
  agent.critics.requires_grad_(false);  // The gradient passes through them, but is not for them.
  const Tensor worth = agent.critics.lower(batch["obs"], action);
  agent.critics.requires_grad_(true);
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
  explicit Learner(Device device) {
    agent_.to(device);
    actor_adam_.add_param_group({agent_.log_alpha}, {});
    critic_weights_ = agent_.critics.state_dict();
    target_weights_ = agent_.targets.state_dict();
  }

  /// Sets "action" for "obs". While "is_exploring", that is any torque at all.
  void act(TensorDict& td) const {
    const NoGrad no_grad;
    const Tensor obs = td["obs"];
    td.set("action", td.pop("is_exploring").as<bool>()
                         ? Pendulums::max_torque * (2 * rand({obs.size(0), 1}, {.device = obs.device()}) - 1)
                         : agent_.policy(obs).sample());
  }

  /// One step on rows drawn from the first `filled` of `buffer`. That is a tensor, so a captured step follows it.
  void update(const TensorDict& buffer, const Tensor& filled) {
    const TensorDict batch = buffer[randint(filled, {batch_size})];
    descend(critic_adam_, critic_loss(agent_, batch));
    descend(actor_adam_, actor_loss(agent_, batch));
    target_weights_.lerp_(critic_weights_, tau);
  }

  /// Evaluates the policy and saves it.
  void finish(const Flags& flags, const Progress& progress, const std::vector<double>& returns) const {
    const auto torque = [](const Tensor& outputs) { return Pendulums::max_torque * tanh(outputs.narrow(-1, 0, 1)); };
    const nn::Sequential greedy{agent_.network, torque};
    progress.finish(returns, evaluate(flags.devices[0], greedy));
    save_policy(flags, agent_.network.state_dict(), greedy, Pendulums::observation_size);
  }

 private:
  Agent agent_;
  optim::Adam critic_adam_{agent_.critics.parameters()}, actor_adam_{agent_.network.parameters()};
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
