// Soft Actor-Critic on Pendulum: learn from a replay buffer what each action is worth, and move a squashed Gaussian
// policy towards the valuable ones while keeping it as random as is affordable.

#include <fmt/core.h>
#include <sheaf/sheaf.h>

#include "pendulum.h"
#include "support/flags.h"
#include "support/progress.h"

using namespace sheaf;

namespace {

constexpr int random_steps = 100;
constexpr int batch_size = 100;
constexpr std::int64_t largest_buffer = 1'000'000;
constexpr double discount = 0.99, tau = 0.005, target_entropy = -1, initial_alpha = 0.5;

nn::Sequential make_network(int inputs, int outputs) {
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

Tensor critic_loss(const Agent& agent, const TensorDict& batch) {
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
Tensor actor_loss(const Agent& agent, const TensorDict& batch) {
  const auto [action, log_prob] = agent.policy(batch["obs"]).rsample_with_log_prob();
  agent.critics.requires_grad_(false);  // The gradient passes through them, but is not for them.
  const Tensor worth = agent.critics.lower(batch["obs"], action);
  agent.critics.requires_grad_(true);
  return mean(exp(agent.log_alpha.detach()) * log_prob - worth) -
         agent.log_alpha * mean(log_prob.detach() + target_entropy);
}

void descend(optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}

void train(const Flags& flags) {
  if (flags.group.size() > 1) throw Error("SAC runs in one process; it is PPO that takes --ranks");
  if (flags.devices.size() > 1)
    fmt::print("Its batches are too small to share, so SAC uses {} alone.\n", to_string(flags.devices[0]));
  const Device device = flags.devices[0];
  const Agent agent;
  agent.to(device);
  optim::Adam critic_adam(agent.critics.parameters()), actor_adam(agent.network.parameters());
  actor_adam.add_param_group({agent.log_alpha}, {});
  // A state dict shares its module's memory, so these two stay current.
  const TensorDict critic_weights = agent.critics.state_dict(), target_weights = agent.targets.state_dict();

  // The first write gives the buffer its keys.
  TensorDict buffer({}, {std::min(flags.steps, largest_buffer)});
  Pendulums pendulum(1, flags.seed + 1, device);
  Progress progress(flags.steps);
  for (std::int64_t step = 0; step < flags.steps; ++step) {
    {
      const NoGrad no_grad;
      TensorDict td({{"obs", pendulum.observe()}}, {1});
      td.set("action", step < random_steps ? Pendulums::max_torque * (2 * rand({1, 1}, {.device = device}) - 1)
                                           : agent.policy(td["obs"]).sample());
      pendulum.step(td);
      buffer.set_at(step % buffer.numel(), td[0]);
    }
    if (step >= random_steps) {
      const TensorDict batch = buffer[randint(std::min(step + 1, buffer.numel()), {batch_size}, {.device = device})];
      descend(critic_adam, critic_loss(agent, batch));
      descend(actor_adam, actor_loss(agent, batch));
      target_weights.lerp_(critic_weights, tau);
    }
    progress.report(step + 1, pendulum.returns());
  }

  progress.finish(pendulum.returns(), evaluate(device, [&](const Tensor& obs) { return agent.policy(obs).greedy(); }));
  const std::string path = flags.out + "/policy.safetensors";
  save(agent.network.state_dict(), path);
  fmt::print("Saved {}; the torque is 2 tanh(output 0)\n", path);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "SAC on Pendulum", {.steps = 10'000, .out = "runs/sac"}, train);
}
