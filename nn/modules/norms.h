#pragma once

// What the norms share with each other, and RunningNorm with parallel training.

#include <vector>

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "sheaf/nn/normalization.h"

namespace sheaf::detail {

inline double checked_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail("{}: eps cannot be negative, got {}", op, eps);
  return eps;
}

inline void require_features(const char* op, const Tensor& x, const Shape& features) {
  require_floating_point(op, x.dtype());
  if (!ends_with(x.shape(), features))
    fail("{}: the input has shape {}, which does not end with {}", op, x.shape(), features);
}

struct RunningMoments {
  /// The count, the means and the variances as one f64 vector.
  Tensor as_row() const;
  /// Becomes the statistics of all the samples of these rows together. A negative count takes its sample away.
  void pool(const Tensor& rows) const;

  Tensor mean, var, count;
};

struct RunningNormAccess {
  /// Those under `module`, each once.
  static std::vector<const nn::RunningNorm*> all_under(const nn::Module& module);
  static RunningMoments whole(const nn::RunningNorm& norm);
  /// Says that all ranks have these statistics. From the first call on, `update` also keeps the `unshared` ones.
  static void mark_shared(const nn::RunningNorm& norm);
  /// The statistics of what `update` has seen since then, or since anything else changed the whole.
  static const RunningMoments& unshared(const nn::RunningNorm& norm);
};

}  // namespace sheaf::detail
