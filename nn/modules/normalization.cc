#include "sheaf/nn/normalization.h"

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/modules/module_scope.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

void require_features(const char* op, const Tensor& x, const Shape& features) {
  require_floating_point(op, x.dtype());
  if (!ends_with(x.shape(), features))
    fail("{}: the input has shape {}, which does not end with {}", op, x.shape(), features);
}

double checked_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail("{}: eps cannot be negative, got {}", op, eps);
  return eps;
}

}  // namespace

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : shape_(normalized_shape), eps_(checked_eps("LayerNorm", options.eps)) {
  if (shape_.empty()) fail("LayerNorm: needs at least one axis to normalise");
  if (!options.elementwise_affine) return;
  weight = Parameter(ones(shape_, {options.dtype, options.device}));
  if (options.bias) bias = Parameter(zeros(shape_, {options.dtype, options.device}));
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  require_features("LayerNorm", x, shape_);
  Tensor y = self_standardize(x, last_axes(shape_.size()), eps_);
  if (weight.defined()) y = bias.defined() ? map(MapOp::mul_add, {y, weight, bias}) : y * weight;
  return sheaf::to(y, x.dtype());
}

void LayerNorm::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string LayerNorm::describe() const { return fmt::format("LayerNorm({})", shape_); }

RunningNorm::RunningNorm(const Shape& feature_shape, const RunningNormOptions& options)
    : mean(zeros(feature_shape, {DType::f64, options.device})),
      var(ones_like(mean)),
      count(zeros({}, {DType::i64, options.device})),
      eps_(checked_eps("RunningNorm", options.eps)) {}

Tensor RunningNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  require_features("RunningNorm", x, mean.shape());
  require_same_device("RunningNorm", impl(x), impl(mean));
  return standardize(x, mean, var, eps_);
}

Tensor RunningNorm::scale() const { return sqrt(var + eps_); }

// Chan, Golub and LeVeque's rule for the moments of two samples together.
void RunningNorm::update(const Tensor& x) const {
  require_features("RunningNorm", x, mean.shape());
  if (x.numel() == 0) return;
  const NoGrad no_grad;
  const Tensor batch = sheaf::to(reshape(x, with_axis(mean.shape(), 0, -1)), DType::f64);
  const Tensor shift = batch.mean(0) - mean, share = batch.size(0) / sheaf::to(count + batch.size(0), DType::f64);
  var.copy_(lerp(var, batch.var(0, {.correction = 0}), share) + square(shift) * share * (1 - share));
  mean += shift * share;
  count += batch.size(0);
}

void RunningNorm::members(Members& member) {
  if (member.is_converting()) return;
  member("mean", mean);
  member("var", var);
  member("count", count);
}

std::string RunningNorm::describe() const { return fmt::format("RunningNorm({})", mean.shape()); }

}  // namespace sheaf::nn
