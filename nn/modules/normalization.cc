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
  if (shape_.size() == 1) return layer_norm(x, weight, bias, eps_);
  const auto as_row = [&](const Tensor& p) { return p.defined() ? flatten(expand(p, shape_)) : p; };
  return view(layer_norm(flatten(x, -shape_.size()), as_row(weight), as_row(bias), eps_), x.shape());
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

void RunningNorm::update(const Tensor& x) const {
  require_features("RunningNorm", x, mean.shape());
  if (x.numel() == 0) return;
  const NoGrad no_grad;
  for (const Tensor* own : {&mean, &var, &count}) {
    require_same_device("RunningNorm", impl(x), impl(*own));
    check_writable("RunningNorm", impl(*own), false);
  }
  if (var.shape() != mean.shape() || count.dim() > 0)
    fail("RunningNorm: mean, var and count have the shapes {}, {} and {}", mean.shape(), var.shape(), count.shape());
  merge_moments(reshape(x, with_axis(mean.shape(), 0, -1)), mean, var, count);
}

void RunningNorm::members(Members& member) {
  if (member.is_converting()) return;
  member("mean", mean);
  member("var", var);
  member("count", count);
}

std::string RunningNorm::describe() const { return fmt::format("RunningNorm({})", mean.shape()); }

}  // namespace sheaf::nn
