#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

namespace {

/// A loop of shape `half` over the columns from `first`. An operand is as wide as the input, or holds just those
/// columns. An absent gradient counts as 0.
Loop over_columns(Device device, const Shape& half, std::int64_t first, TensorRefs operands) {
  Loop loop(device, half);
  for (const Tensor& operand : operands) {
    if (!operand.defined()) {
      loop.add(Scalar(0.0));
      continue;
    }
    const TensorImpl& tensor = impl(operand);
    const bool is_whole = loop.numel > 0 && tensor.shape.back() > half.back();
    loop.add(tensor.address(is_whole ? first * tensor.strides.back() : 0), tensor.dtype, tensor.strides);
  }
  loop.simplify();
  return loop;
}

void give_extractor_gradient(Backward& pass, ScaleRule rule, const Tensor& input) {
  if (pass.creates_graph()) {
    return pass.give_by_definition({input}, [&](const std::vector<Tensor>& x) {
      const std::int64_t width = input.size(-1), locs = width - width / 2;
      return std::vector{narrow(x[0], -1, 0, locs), composed_scale(narrow(x[0], -1, locs, width - locs), rule)};
    });
  }
  // With no gradient for the scale, there is no slope to work out.
  if (!pass.grad(1).defined()) rule.mapping = ScaleMapping::identity;
  const TensorImpl& x = impl(input);
  const std::int64_t scales = x.shape.back() / 2, locs = x.shape.back() - scales;
  pass.overwrite(0, [&](const Tensor& grad) {
    if (x.numel == 0) return;
    submit(ExtractScaleGrad{
        x.device, rule, over_columns(x.device, with_size(x.shape, x.rank() - 1, locs), 0, {grad, pass.grad(0)}),
        over_columns(x.device, with_size(x.shape, x.rank() - 1, scales), locs, {grad, input, pass.grad(1)})});
  });
}

}  // namespace

Tensor composed_scale(const Tensor& raw, const ScaleRule& rule) {
  const auto mapped = [&]() -> Tensor {
    switch (rule.mapping) {
      case ScaleMapping::softplus: return softplus(raw + rule.bias) + rule.floor;
      case ScaleMapping::exp: return exp(raw);
      // Each branch is kept to its own side, so that the other's gradient is 0 and not NaN.
      case ScaleMapping::expln: return where(raw <= 0, exp(clamp_max(raw, 0)), log1p(clamp_min(raw, 0)) + 1);
      case ScaleMapping::relu: return relu(raw);
      default: return raw;
    }
  };
  return clamp_min(mapped(), rule.lower_bound);
}

TensorPair extract_normal_params(const Tensor& x, const ScaleRule& rule) {
  const TensorImpl& in = impl(x);
  const int last = in.rank() - 1;
  const std::int64_t scales = in.shape[last] / 2, locs = in.shape[last] - scales;
  Tensor loc = alias_along(in, last, 0, locs);
  if (is_tapped()) return {loc, composed_scale(narrow(x, last, locs, scales), rule)};
  Tensor scale = allocate(with_size(in.shape, last, scales), in.dtype, in.device);
  if (impl(scale).numel > 0) submit(ExtractScale{rule, over_columns(in.device, impl(scale).shape, locs, {scale, x})});
  if (wants_grad(x)) {
    record("NormalParamExtractor", {loc, scale}, {x}, Differentiable{[rule, x = Saved(x)](Backward& pass) {
             give_extractor_gradient(pass, rule, pass.unpack(x));
           }});
  }
  return {std::move(loc), std::move(scale)};
}

}  // namespace sheaf::detail
