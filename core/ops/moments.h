#pragma once

#include "core/ops/fused/fused.h"

namespace sheaf::detail {

/// Along one axis, which they keep, and with no history. Squares are summed in f64, since those of an f32 may leave its
/// range.
struct ComposedMoments {
  ComposedMoments(const Tensor& x, int axis, DType wide, double divisor);

  Tensor mean, deviations, variance;
};

/// Likewise the mean and the biased standard deviation, in the compute type `wide`.
TensorPair mean_and_deviation(const Tensor& x, int axis, DType wide);

}  // namespace sheaf::detail
