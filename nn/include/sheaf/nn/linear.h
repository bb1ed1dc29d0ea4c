#pragma once

#include "sheaf/nn/module.h"

namespace sheaf::nn {

struct LinearOptions {
  bool bias = true;
  Device device = {};
  DType dtype = DType::f32;
};

/// `x @ weight.T + bias` over the last axis. Both start uniform within ±1 / sqrt(in_features).
struct Linear : Module {
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void members(Members& member) override;
  std::string describe() const override;

  /// [out_features, in_features].
  Parameter weight;
  Parameter bias;
};

/// Several Linear layers that share nothing, such as critics, run as one batched product. Each starts as a Linear does.
struct EnsembleLinear : Module {
  EnsembleLinear(std::int64_t num_members, std::int64_t in_features, std::int64_t out_features,
                 const LinearOptions& options = {});

  /// `x` is [members, ..., in_features]. One that is [batch, in_features] or [in_features], or whose first axis is 1,
  /// goes to every member. The result is [members, ..., out_features].
  Tensor operator()(const Tensor& x) const;

  void members(Members& member) override;
  std::string describe() const override;

  /// The members' own, stacked: [members, out_features, in_features] and [members, out_features].
  Parameter weight, bias;
};

}  // namespace sheaf::nn
