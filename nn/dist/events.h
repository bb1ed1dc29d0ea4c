#pragma once

// Shapes and noise, for all distributions.

#include <array>
#include <utility>

#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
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

inline void require_fitting_value(const char* op, const Tensor& value, const Tensor& parameter) {
  if (!goes_anywhere(impl(value))) require_same_device(op, impl(parameter), impl(value));
  if (Shape shape = parameter.shape(); !broadcast_into(shape, value.shape()))
    fail("{}: a value of shape {} does not broadcast with {}", op, value.shape(), parameter.shape());
}

/// Two parameters as real tensors of one type, shape and device. `names` is for errors.
inline std::pair<Tensor, Tensor> broadcast_pair(const char* op, std::array<const char*, 2> names, const Operand& a,
                                                const Operand& b) {
  const auto as_tensor = [](const Operand& x, const Operand& other) {
    if (x.tensor() != nullptr) return *x.tensor();
    return full({}, x.number().as<double>(), other.tensor() != nullptr ? other.tensor()->options() : TensorOptions());
  };
  std::pair pair(as_tensor(a, b), as_tensor(b, a));
  auto& [first, second] = pair;
  require_floating_point(op, first.dtype());
  require_floating_point(op, second.dtype());
  if (goes_anywhere(impl(second))) second = to(second, first.device());
  if (goes_anywhere(impl(first))) first = to(first, second.device());
  require_same_device(op, impl(first), impl(second));
  Shape shape = first.shape();
  if (!broadcast_into(shape, second.shape()))
    fail("{}: {} {} and {} {} do not broadcast", op, names[0], first.shape(), names[1], second.shape());
  const Operand both[] = {first, second};
  const DType dtype = raised(result_type(both));
  for (Tensor* parameter : {&first, &second}) {
    if (parameter->dtype() != dtype) *parameter = to(*parameter, dtype);
    if (parameter->shape() != shape) *parameter = expand(*parameter, shape);
  }
  return pair;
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
