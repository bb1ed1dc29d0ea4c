#pragma once

// Gymnasium's Pendulum-v1: swing a rod upright with a weak motor, and keep it there. It stands for your own simulator,
// so it is plain C++ that hands over tensors.

#include <sheaf/sheaf.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "environments/environments.h"

class Pendulums : public Environments {
 public:
  static constexpr int observation_size = 3;
  static constexpr int episode_length = 200;
  static constexpr double max_torque = 2;

  static Spaces spaces_on(sheaf::Device device) {
    const sheaf::Tensor high = sheaf::full({1}, max_torque, {.device = device});
    return {observation_size, -high, high};
  }

  Pendulums(int count, std::uint64_t seed, sheaf::Device device)
      : rods_(count), never_(sheaf::full({count, 1}, false, {.device = device})), generator_(seed), device_(device) {
    reset();
  }

  Spaces spaces() const override { return spaces_on(device_); }

  /// The cosine and sine of the angle, and the angular velocity.
  sheaf::Tensor observe() const override { return obs_; }

  /// The action is a torque. An episode never terminates: it only runs out of time.
  void step(sheaf::TensorDict& td) override {
    constexpr double gravity = 10, dt = 0.05, max_speed = 8;
    const sheaf::Tensor actions = td["action"].cpu().contiguous(), rewards = sheaf::empty({rods_.size(), 1});
    const auto* action = actions.data<float>();
    auto* reward = rewards.mutable_data<float>();
    for (Rod& rod : rods_) {
      const double torque = std::clamp<double>(*action++, -max_torque, max_torque);
      const double tilt = std::remainder(rod.angle, 2 * std::numbers::pi);
      const double cost = tilt * tilt + 0.1 * rod.speed * rod.speed + 0.001 * torque * torque;
      rod.speed = std::clamp(rod.speed + (1.5 * gravity * rod.sine + 3 * torque) * dt, -max_speed, max_speed);
      rod.angle += rod.speed * dt;
      total_cost_ += cost;
      *reward++ = static_cast<float>(-cost);
    }
    const bool is_done = ++time_ == episode_length;
    const sheaf::Tensor done = is_done ? ~never_ : never_;
    look();
    td.set("next",
           sheaf::TensorDict({{"obs", obs_}, {"reward", rewards.to(device_)}, {"done", done}, {"terminated", never_}},
                             td.batch_size()));
    if (!is_done) return;
    returns_.push_back(-total_cost_ / static_cast<double>(rods_.size()));
    reset();
  }

  /// They all end together, so this has one mean for each round.
  const std::vector<double>& returns() const override { return returns_; }

  sheaf::TensorDict state_dict() const override {
    std::vector<double> rods;
    for (const Rod& rod : rods_) rods.insert(rods.end(), {rod.angle, rod.speed});
    return {{"rods", sheaf::tensor(rods)},
            {"generator", generator_.get_state()},
            {"time", time_},
            {"total_cost", total_cost_},
            {"returns", sheaf::tensor(returns_)}};
  }

  void load_state_dict(const sheaf::TensorDict& state) override {
    const auto rods = state["rods"].view({rods_.size(), 2}).to_vector<double>();
    for (std::size_t i = 0; i < rods_.size(); ++i) rods_[i] = {rods[2 * i], rods[2 * i + 1]};
    look();
    generator_.set_state(state["generator"]);
    time_ = state.get("time").as<int>();
    total_cost_ = state.get("total_cost").as<double>();
    returns_ = state["returns"].to_vector<double>();
  }

 private:
  struct Rod {
    double angle, speed, sine = 0;
  };

  /// Makes the observation, in a new tensor, since the last may still be in use.
  void look() {
    const sheaf::Tensor obs = sheaf::empty({rods_.size(), observation_size});
    auto* out = obs.mutable_data<float>();
    for (Rod& rod : rods_) {
      rod.sine = std::sin(rod.angle);
      for (const double value : {std::cos(rod.angle), rod.sine, rod.speed}) *out++ = static_cast<float>(value);
    }
    obs_ = obs.to(device_);
  }

  void reset() {
    const auto uniform = (2 * sheaf::rand({rods_.size(), 2}, {.generator = generator_}) - 1).to_vector<double>();
    for (std::size_t i = 0; i < rods_.size(); ++i) rods_[i] = {std::numbers::pi * uniform[2 * i], uniform[2 * i + 1]};
    time_ = 0;
    total_cost_ = 0;
    look();
  }

  std::vector<Rod> rods_;
  sheaf::Tensor obs_, never_;
  sheaf::Generator generator_;
  sheaf::Device device_;
  int time_ = 0;
  double total_cost_ = 0;
  std::vector<double> returns_;
};
