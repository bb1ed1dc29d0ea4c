#include "bench/updates.h"

#include <cmath>

namespace sheaf::bench {
namespace {

/// Makes data and networks, and keeps them by name.
struct Inputs {
  Tensor keep(const char* name, const Tensor& x) { return all.set(name, x), x; }
  Tensor noise(const char* name, const Shape& shape) { return keep(name, randn(shape, {.device = device})); }

  template <class M>
  M module(const char* name, M made) {
    made.to(device);
    all.set(name, made.state_dict());
    return made;
  }

  template <class Activation>
  nn::Sequential mlp(const char* name, const std::vector<std::int64_t>& sizes) {
    nn::Sequential net;
    for (std::size_t i = 1; i < sizes.size(); ++i) {
      net.push_back(nn::Linear(sizes[i - 1], sizes[i]));
      if (i + 1 < sizes.size()) net.push_back(Activation());
    }
    return module(name, net);
  }

  Device device;
  TensorDict all = {};
};

std::vector<Tensor> parameters_of(const auto&... modules) {
  std::vector<Tensor> all;
  for (const auto& list : {modules.parameters()...}) all.insert(all.end(), list.begin(), list.end());
  return all;
}

std::shared_ptr<optim::Adam> adam_for(const std::vector<Tensor>& parameters, double lr = 1e-3) {
  return std::make_shared<optim::Adam>(parameters, optim::AdamOptions{.lr = lr});
}

Tensor descend(optim::Adam& adam, const Tensor& loss) {
  adam.zero_grad();
  loss.backward();
  adam.step();
  return loss;
}

template <class Activation>
Update ppo_update(const Shape& size, Device device) {
  Inputs in = {device};
  const std::int64_t batch = size[0], actions = size[1];
  std::vector<std::int64_t> widths(size.begin() + 2, size.end());
  widths.push_back(actions);
  const auto actor = in.mlp<Activation>("actor", widths);
  widths.back() = 1;
  const auto critic = in.mlp<Activation>("critic", widths);
  const Tensor log_std = in.keep("log_std", zeros({actions}, {.device = device})).requires_grad_();
  std::vector<Tensor> parameters = parameters_of(actor, critic);
  parameters.push_back(log_std);
  const auto adam = adam_for(parameters, 1e-5);
  const Tensor obs = in.noise("obs", {batch, size[2]}), action = in.noise("action", {batch, actions}),
               advantage = in.noise("advantage", {batch}), returns = in.noise("returns", {batch}),
               old_value = in.noise("old_value", {batch}),
               old_log_prob = in.noise("old_log_prob", {batch}).mul_(0.1).sub_(1.4 * static_cast<double>(actions));
  const auto step = [=] {
    const dist::Normal policy(actor(obs), exp(log_std), {.event_dims = 1});
    const Tensor ratio = exp(policy.log_prob(action) - old_log_prob), value = Tensor(critic(obs)).squeeze(-1);
    const Tensor scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8);
    const Tensor clipped = old_value + clamp(value - old_value, -0.2, 0.2);
    Tensor loss = maximum(-scaled * ratio, -scaled * clamp(ratio, 0.8, 1.2)).mean() +
                  0.5 * maximum(square(value - returns), square(clipped - returns)).mean() - 0.01 * log_std.sum();
    adam->zero_grad();
    loss.backward();
    nn::clip_grad_norm_(parameters, 0.5);
    adam->step();
    return loss;
  };
  return {step, in.all};
}

}  // namespace

Update ppo_tanh_update(const Shape& size, Device device) { return ppo_update<nn::Tanh>(size, device); }

Update ppo_elu_update(const Shape& size, Device device) { return ppo_update<nn::ELU>(size, device); }

Update sac_update(const Shape& size, Device device) {
  Inputs in = {device};
  const std::int64_t batch = size[0], observations = size[1], actions = size[2], width = size[3];
  const auto actor = in.mlp<nn::ReLU>("actor", {observations, width, width, 2 * actions});
  const auto q1 = in.mlp<nn::ReLU>("q1", {observations + actions, width, width, 1}),
             q2 = in.mlp<nn::ReLU>("q2", {observations + actions, width, width, 1});
  const auto target1 = nn::clone(q1), target2 = nn::clone(q2);
  const auto actor_adam = adam_for(actor.parameters()), critic_adam = adam_for(parameters_of(q1, q2));
  const Tensor obs = in.noise("obs", {batch, observations}), next = in.noise("next", {batch, observations}),
               taken = in.noise("action", {batch, actions}).tanh_(), reward = in.noise("reward", {batch, 1}),
               noise = in.noise("noise", {batch, actions});
  const TensorDict online = {{"1", q1.state_dict()}, {"2", q2.state_dict()}},
                   targets = {{"1", target1.state_dict()}, {"2", target2.state_dict()}};
  const nn::NormalParamExtractor extract;
  const auto step = [=, calls = std::int64_t{0}]() mutable {
    const dist::SampleOptions draw = {.noise = calls++ < 2 ? noise : Tensor()};
    const auto policy = [&](const Tensor& x) {
      const auto [loc, scale] = extract(actor(x));
      return dist::TanhNormal(loc, scale, {.event_dims = 1}).rsample_with_log_prob(draw);
    };
    Tensor target;
    {
      const NoGrad no_grad;
      const auto [action, log_prob] = policy(next);
      const Tensor x = cat({next, action}, -1);
      target = reward + 0.99 * (minimum(Tensor(target1(x)), Tensor(target2(x))) - 0.2 * log_prob.unsqueeze(-1));
    }
    const Tensor x = cat({obs, taken}, -1);
    const Tensor critic_loss = descend(*critic_adam, nn::mse_loss(q1(x), target) + nn::mse_loss(q2(x), target));
    const auto [action, log_prob] = policy(obs);
    const Tensor y = cat({obs, action}, -1);
    q1.requires_grad_(false), q2.requires_grad_(false);
    const Tensor worth = minimum(Tensor(q1(y)), Tensor(q2(y)));
    q1.requires_grad_(true), q2.requires_grad_(true);
    const Tensor actor_loss = descend(*actor_adam, mean(0.2 * log_prob.unsqueeze(-1) - worth));
    targets.lerp_(online, 0.005);
    return Tuple::of(critic_loss, actor_loss);
  };
  return {step, in.all};
}

Update act_and_value(const Shape& size, Device device) {
  Inputs in = {device};
  const std::int64_t batch = size[0], observations = size[1], actions = size[2], width = size[3];
  const auto actor = in.mlp<nn::Tanh>("actor", {observations, width, width, 2 * actions}),
             critic = in.mlp<nn::Tanh>("critic", {observations, width, width, 1});
  const Tensor obs = in.noise("obs", {batch, observations}), noise = in.noise("noise", {batch, actions});
  const nn::NormalParamExtractor extract;
  const auto step = [=, calls = std::int64_t{0}]() mutable {
    const NoGrad no_grad;
    const auto [loc, scale] = extract(actor(obs));
    const auto [action, log_prob] =
        dist::Normal(loc, scale, {.event_dims = 1}).sample_with_log_prob({.noise = calls++ < 2 ? noise : Tensor()});
    return Tuple::of(action, log_prob, critic(obs));
  };
  return {step, in.all};
}

Update lstm_update(const Shape& size, Device device) {
  Inputs in = {device};
  const auto lstm = in.module("lstm", nn::LSTM(size[2], size[3]));
  const auto adam = adam_for(lstm.parameters());
  const Tensor x = in.noise("x", {size[0], size[1], size[2]});
  return {[=] { return descend(*adam, square(std::get<0>(lstm(x))).mean()); }, in.all};
}

Update transformer_update(const Shape& size, Device device) {
  Inputs in = {device};
  const std::int64_t batch = size[0], time = size[1], width = size[2], heads = size[3];
  const auto norm1 = in.module("norm1", nn::LayerNorm(width)), norm2 = in.module("norm2", nn::LayerNorm(width));
  const auto qkv = in.module("qkv", nn::Linear(width, 3 * width)), out = in.module("out", nn::Linear(width, width));
  const auto feed = in.mlp<nn::GELU>("feed", {width, 4 * width, width});
  const auto adam = adam_for(parameters_of(norm1, norm2, qkv, out, feed));
  const Tensor x = in.noise("x", {batch, time, width});
  in.keep("heads", scalar(heads, {.dtype = DType::f32}));
  const auto step = [=] {
    const auto parts = unbind(qkv(norm1(x)).reshape({batch, time, 3, heads, width / heads}).permute({2, 0, 3, 1, 4}));
    const Tensor scores = matmul(parts[0], parts[1].transpose(-1, -2)) / std::sqrt(parts[0].size(-1));
    const Tensor y = x + out(matmul(softmax(scores, -1), parts[2]).transpose(1, 2).reshape(x.shape()));
    return descend(*adam, square(y + Tensor(feed(norm2(y)))).mean());
  };
  return {step, in.all};
}

Update reward_terms(const Shape& size, Device device) {
  Inputs in = {device};
  const Tensor a = in.noise("a", size), b = in.noise("b", size), c = in.noise("c", size);
  return {[=] { return (exp(-4 * square(a - b)) - 0.01 * abs(c * a) - 0.1 * clamp_min(abs(b) - 0.9, 0)).sum(-1); },
          in.all};
}

}  // namespace sheaf::bench
