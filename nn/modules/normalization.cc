#include "sheaf/nn/normalization.h"

#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/modules/module_scope.h"
#include "nn/modules/norms.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

/// Over the last axes, which have this shape.
Tensor normalise_rows(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias, double eps,
                      bool centres) {
  if (shape.size() == 1) return layer_norm(raised(x), weight, bias, eps, centres);
  const auto as_row = [&](const Tensor& p) { return p.defined() ? flatten(expand(p, shape)) : p; };
  return view(layer_norm(flatten(raised(x), -shape.size()), as_row(weight), as_row(bias), eps, centres), x.shape());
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
  return normalise_rows(x, shape_, weight, bias, eps_, true);
}

void LayerNorm::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string LayerNorm::describe() const { return fmt::format("LayerNorm({})", shape_); }

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
  checked_eps("RMSNorm", eps_.value_or(0));
  if (shape_.empty()) fail("RMSNorm: needs at least one axis to normalise");
  if (options.elementwise_affine) weight = Parameter(ones(shape_, {options.dtype, options.device}));
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  require_features("RMSNorm", x, shape_);
  return normalise_rows(x, shape_, weight, {}, eps_.value_or(x.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23), false);
}

std::string RMSNorm::describe() const { return fmt::format("RMSNorm({})", shape_); }

}  // namespace sheaf::nn
