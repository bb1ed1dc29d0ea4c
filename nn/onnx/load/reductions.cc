// ONNX's ops along an axis.

#include <cmath>

#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

using Reduction = Tensor (*)(const Tensor&, const Dims&, ReduceOptions);

Tensor reduced(const NodeCall& x, const Tensor& terms, Reduction reduction) {
  const Shape axes = x.integers("axes", 1);
  const bool keeps_axes = x.flag("keepdims", true);
  if (x.flag("noop_with_empty_axes") && axes.empty()) return terms;
  return to(reduction(terms, axes, {keeps_axes}), terms.dtype());
}

/// Some reductions take only reals, and ONNX gives them integers too.
Tensor as_real(const Tensor& x) { return is_floating_point(x.dtype()) ? x : to(x, DType::f64); }

template <bool IsMax>
Tensor extreme_of(const Tensor& x, const Dims& axes, ReduceOptions options) {
  if (x.numel() > 0) return IsMax ? amax(x, axes, options) : amin(x, axes, options);
  if (x.dtype() == DType::boolean) return IsMax ? any(x, axes, options) : all(x, axes, options);
  return full_like(sum(x, axes, options), IsMax ? -INFINITY : INFINITY);
}

Tensor product_of(const Tensor& x, const Dims& axes, ReduceOptions options) {
  Tensor result = x;
  for (const std::int64_t axis : axes.list().empty() ? last_axes(x.dim()) : axes.list())
    result = prod(result, wrap_dim("axes", axis, x.dim()), {.keepdim = true});
  return options.keepdim ? result : reshape(result, sum(result, axes).shape());
}

Tensor position_of_extreme(const NodeCall& x, decltype(&argmax) find) {
  const int axis = x.axis(0);
  const ReduceOptions options = {x.flag("keepdims", true)};
  if (!x.flag("select_last_index")) return find(x[0], axis, options);
  return x[0].size(axis) - 1 - find(flip(x[0], axis), axis, options);
}

Tensor top(const NodeCall& x) {
  const auto [values, positions] =
      topk(x[0], x.has(1) ? x.integer(1) : x.integer("k"), x.axis(-1), {.largest = x.flag("largest", true)});
  x.give(1, positions);
  return values;
}

/// `unit` changes no total.
Tensor running_totals(const NodeCall& x, Tensor (*scan)(const Tensor&, int), int unit) {
  const int axis = wrap_dim("axis", x.integer(1), x[0].dim());
  const bool is_reversed = x.flag("reverse");
  Tensor terms = is_reversed ? flip(x[0], axis) : x[0];
  if (x.flag("exclusive"))
    terms = cat({full_like(slice(terms, axis, {0, 1}), unit), slice(terms, axis, {0, -1})}, axis);
  const Tensor totals = to(scan(terms, axis), terms.dtype());
  return is_reversed ? flip(totals, axis) : totals;
}

Tensor hard_max(const Tensor& x, int axis) {
  return scatter(zeros_like(x), axis, argmax(x, axis, {.keepdim = true}), 1);
}

/// Before opset 13, all axes from the given one on count as one.
Tensor chances_of(const NodeCall& x, decltype(&softmax) op) {
  if (x.opset >= 13) return op(x[0], x.axis(-1));
  return reshape(op(flatten(x[0], x.axis(1)), -1), x[0].shape());
}

constexpr Operator reductions[] = {
    {"ReduceSum", SHEAF_OP(reduced(x, x[0], sum))},
    {"ReduceMean", SHEAF_OP(to(reduced(x, as_real(x[0]), mean), x[0].dtype()))},
    {"ReduceMax", SHEAF_OP(reduced(x, x[0], extreme_of<true>))},
    {"ReduceMin", SHEAF_OP(reduced(x, x[0], extreme_of<false>))},
    {"ReduceProd", SHEAF_OP(reduced(x, x[0], product_of))},
    {"ReduceSumSquare", SHEAF_OP(reduced(x, square(x[0]), sum))},
    {"ReduceL1", SHEAF_OP(reduced(x, abs(x[0]), sum))},
    {"ReduceL2", SHEAF_OP(to(reduced(x, abs(as_real(x[0])),
                                     [](const Tensor& y, const Dims& axes, ReduceOptions options) {
                                       return norm(y, {2, axes, options.keepdim});
                                     }),
                             x[0].dtype()))},
    {"ReduceLogSum", SHEAF_OP(log(reduced(x, x[0], sum)))},
    {"ReduceLogSumExp", SHEAF_OP(reduced(x, x[0], logsumexp))},
    {"ArgMax", SHEAF_OP(position_of_extreme(x, argmax))},
    {"ArgMin", SHEAF_OP(position_of_extreme(x, argmin))},
    {"TopK", top},
    {"CumSum", SHEAF_OP(running_totals(x, cumsum, 0))},
    {"CumProd", SHEAF_OP(running_totals(x, cumprod, 1))},
    {"Hardmax", SHEAF_OP(chances_of(x, hard_max))},
    {"Softmax", SHEAF_OP(chances_of(x, softmax))},
    {"LogSoftmax", SHEAF_OP(chances_of(x, log_softmax))},
};

}  // namespace

std::span<const Operator> reduction_operators() { return reductions; }

}  // namespace sheaf::detail
