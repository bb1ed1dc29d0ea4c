#pragma once

// Shapes and noise, for all distributions.

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "sheaf/dist/sample.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

inline int checked_event_dims(const char* op, int event_dims, const Shape& shape) {
  if (event_dims < 0 || event_dims > shape.size())
    fail("{}: event_dims is {} but a sample has shape {}", op, event_dims, shape);
  return event_dims;
}

inline void require_same_events(int p, int q) {
  if (p != q) fail("kl_divergence: the distributions have {} and {} event axes", p, q);
}

inline Tensor sum_over_event(const Tensor& x, int event_dims) {
  return event_dims == 0 ? x : sum(x, last_axes(event_dims));
}

/// The caller's noise, checked, or else `make` of the right shape.
inline Tensor noise_for(const char* op, const dist::SampleOptions& options, const Shape& shape, DType dtype,
                        const TensorImpl& parameter, Tensor (*make)(const Shape&, const RandomOptions&)) {
  if (!options.noise.defined())
    return make(joined(options.sample_shape, shape), {dtype, parameter.device, false, options.generator});
  require_same_device(op, parameter, impl(options.noise));
  if (!ends_with(options.noise.shape(), shape))
    fail("{}: noise of shape {} does not end with {}", op, options.noise.shape(), shape);
  return to(options.noise.detach(), dtype);
}

}  // namespace sheaf::detail
