#pragma once

// A prediction and its target have the same shape. They never broadcast: [N] against [N, 1] is an error, and not a
// quiet [N, N].

#include "sheaf/tensor.h"

namespace sheaf::nn {

enum class Reduction : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options = {});

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

/// Half the squared error within ±delta, and linear beyond.
Tensor huber_loss(const Tensor& input, const Tensor& target, HuberOptions options = {});

struct SmoothL1Options {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

/// The Huber loss over `beta`.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, SmoothL1Options options = {});

/// The targets are chances, from 0 to 1.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, LossOptions options = {});

/// `input` is [N, classes, ...] or [classes]. `target` holds classes, without that axis, or chances, with it.
Tensor cross_entropy(const Tensor& input, const Tensor& target, LossOptions options = {});
/// The same for log-probabilities, and classes only.
Tensor nll_loss(const Tensor& input, const Tensor& target, LossOptions options = {});

}  // namespace sheaf::nn
