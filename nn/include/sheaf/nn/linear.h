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

}  // namespace sheaf::nn
