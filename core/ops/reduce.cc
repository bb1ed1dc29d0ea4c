#include "core/ops/reduce.h"

#include <algorithm>
#include <bit>

#include "core/jobs/submit.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// The axes that pass `is_chosen`, from the outermost in memory to the innermost.
Shape in_memory_order(const TensorImpl& x, const auto& is_chosen) {
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_chosen(axis)) continue;
    int place = order.size();
    for (order.push_back(axis); place > 0 && x.strides[static_cast<int>(order[place - 1])] < x.strides[axis]; --place)
      std::swap(order[place], order[place - 1]);
  }
  return order;
}

/// For `x` with its axes in another order: the same reduction of that, with the results in this one's order.
Tensor reduce_permuted(ReduceOp op, const Tensor& permuted, const Shape& order, const Reduced& axes, DType dtype,
                       double divisor) {
  Shape dims, inverse = order;
  for (int i = 0; i < order.size(); ++i) {
    inverse[static_cast<int>(order[i])] = i;
    if (axes.has(static_cast<int>(order[i]))) dims.push_back(i);
  }
  const Tensor result = reduce(op, permuted, Reduced(axes.op, permuted.shape(), dims, true), dtype, divisor);
  return view(contiguous(permute(result, inverse)), axes.result);
}

/// For axes that are not neighbours. The longest goes first, which leaves the least for the rest.
Tensor reduce_in_turn(ReduceOp op, const Tensor& x, Reduced axes, DType dtype, double divisor) {
  const Shape shape = x.shape();
  int longest = std::countr_zero(axes.mask);
  for (int axis = longest; axis < shape.size(); ++axis)
    longest = axes.has(axis) && shape[axis] >= shape[longest] ? axis : longest;
  const Reduced first(axes.op, shape, longest, true);
  axes.length /= first.length;
  if (op == ReduceOp::sum_squares) return reduce(ReduceOp::sum, reduce(op, x, first, DType::f64), axes, dtype, divisor);
  const double share = divisor == 1 ? 1 : static_cast<double>(first.length);
  const Tensor part = reduce(op, x, first, op == ReduceOp::sum ? compute_type(x.dtype()) : dtype, share);
  return reduce(op, part, axes, dtype, divisor / share);
}

}  // namespace

Tensor reduce(ReduceOp op, const Tensor& x, const Reduced& axes, DType dtype, double divisor) {
  const TensorImpl& in = impl(x);
  if (axes.length == 0 && op != ReduceOp::sum && op != ReduceOp::sum_squares) {
    fail("{}: there is nothing to choose from in shape {}", axes.op, in.shape);
  }
  if (in.numel == 0) {
    const Tensor nothing = zeros(axes.result, {dtype, in.device});
    return divisor == 1 ? nothing : nothing.div_(divisor);
  }
  if (is_tapped())
    return tapped({basic::Reduce{op, axes.mask, divisor}, {x}}, [&] { return reduce(op, x, axes, dtype, divisor); });
  if (!in.is_contiguous) {
    const NoGrad no_grad;
    const Shape order = in_memory_order(in, [](int /*axis*/) { return true; });
    const Tensor permuted = permute(x, order);
    // A position among several axes depends on their order.
    if (gives_position(op) && std::popcount(axes.mask) > 1) return reduce(op, clone(x), axes, dtype, divisor);
    return reduce_permuted(op, contiguous(permuted), order, axes, dtype, divisor);
  }

  // The kernel takes [outer, length, inner].
  std::int64_t inner = 1, passed = 1;
  for (int axis = in.rank() - 1; axis >= 0 && passed < axes.length; --axis) {
    if (!axes.has(axis) && passed > 1 && in.shape[axis] > 1) return reduce_in_turn(op, x, axes, dtype, divisor);
    (axes.has(axis) ? passed : inner) *= in.shape[axis];
  }
  Tensor result = allocate(axes.result, dtype, in.device);
  submit(Reduce{op, in.device, in.address(), in.dtype, address_of(result), dtype, in.numel / axes.length / inner,
                axes.length, inner, divisor});
  return result;
}

void give_column_sums(Backward& pass, int input, const Tensor& terms) {
  const TensorImpl& rows = impl(terms);
  if (!rows.is_contiguous || rows.numel == 0 || rows.device != pass.input(input).device) return pass.give(input, terms);
  pass.overwrite(input, [&](const Tensor& sums) {
    const TensorImpl& out = impl(sums);
    submit(Reduce{ReduceOp::sum, rows.device, rows.address(), rows.dtype, out.address(), out.dtype, 1,
                  rows.numel / out.numel, out.numel});
  });
}

AsRows::AsRows(const Tensor& x, const Reduced& axes) : rows(x), axis(std::countr_zero(axes.mask)) {
  if (std::has_single_bit(axes.mask)) return;
  Shape order, shape;
  for (int i = 0; i < x.dim(); ++i) {
    if (axes.has(i)) continue;
    order.push_back(i);
    shape.push_back(x.size(i));
  }
  axis = shape.size();
  order = joined(order, in_memory_order(impl(x), [&](int i) { return axes.has(i); }));
  rows = reshape(std::is_sorted(order.begin(), order.end()) ? x : permute(x, order), joined(shape, {axes.length}));
}

}  // namespace sheaf::detail
