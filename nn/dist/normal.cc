#include "sheaf/dist/normal.h"

#include <cmath>
#include <numbers>

#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/tensor/axes.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::dist {

using namespace detail;

namespace {

Tensor as_tensor(const Operand& operand, const Operand& other) {
  if (operand.tensor() != nullptr) return *operand.tensor();
  return full({}, operand.number().as<double>(),
              other.tensor() != nullptr ? other.tensor()->options() : TensorOptions());
}

Tensor sum_over_event(const Tensor& x, int event_dims) {
  Shape axes;
  for (int axis = -event_dims; axis < 0; ++axis) axes.push_back(axis);
  return event_dims == 0 ? x : sum(x, axes);
}

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale, NormalOptions options)
    : loc_(as_tensor(loc, scale)), scale_(as_tensor(scale, loc)), event_dims_(options.event_dims) {
  require_floating_point("Normal", loc_.dtype());
  require_floating_point("Normal", scale_.dtype());
  require_same_device("Normal", impl(loc_), impl(scale_));
  Shape shape = loc_.shape();
  if (!broadcast_into(shape, scale_.shape()))
    fail("Normal: loc {} and scale {} do not broadcast", loc_.shape(), scale_.shape());
  if (event_dims_ < 0 || event_dims_ > shape.size())
    fail("Normal: event_dims is {} but the shape is {}", event_dims_, shape);
  if (loc_.shape() != shape) loc_ = expand(loc_, shape);
  if (scale_.shape() != shape) scale_ = expand(scale_, shape);
}

Tensor Normal::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return rsample(options);
}

Tensor Normal::rsample(const SampleOptions& options) const {
  const Tensor noise =
      randn(joined(options.sample_shape, loc_.shape()), {loc_.dtype(), loc_.device(), false, options.generator});
  return map(MapOp::mul_add, {noise, scale_, loc_});
}

Tensor Normal::log_prob(const Tensor& value) const {
  return sum_over_event(map(MapOp::normal_log_prob, {value, loc_, scale_}), event_dims_);
}

Tensor Normal::entropy() const {
  return sum_over_event(log(scale_) + 0.5 * std::log(2 * std::numbers::pi * std::numbers::e), event_dims_);
}

}  // namespace sheaf::dist
