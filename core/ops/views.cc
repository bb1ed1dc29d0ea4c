#include "core/ops/views.h"

#include <algorithm>
#include <optional>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// The strides that show `x`'s elements in `shape`, if there are any. Each run of old axes that is contiguous in
/// itself can be divided anew, and no new axis can span two runs.
std::optional<Shape> strides_for(const TensorImpl& x, const Shape& shape) {
  Shape strides = contiguous_strides(shape);
  if (x.is_contiguous) return strides;
  int old_axis = x.rank() - 1;
  std::int64_t run_left = 1, stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (run_left % shape[axis] != 0) {
      while (x.shape[old_axis] == 1) --old_axis;
      if (run_left == 1) stride = x.strides[old_axis];
      if (x.strides[old_axis] != stride * run_left) return std::nullopt;
      run_left *= x.shape[old_axis--];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run_left /= shape[axis];
  }
  return strides;
}

/// A view with the same elements in the same order.
Tensor regrouped(const char* op, const Tensor& x, const Shape& shape, const Shape& strides) {
  Tensor result = alias(impl(x), shape, strides);
  if (wants_grad(x)) {
    record(op, result, {x},
           Differentiable{[](Backward& pass) { pass.give(0, reshape(pass.grad(), pass.input(0).shape)); }});
  }
  return result;
}

/// Applies `edit` to the layout of `x`.
template <class Edit>
Tensor part_of(const char* op, const Tensor& x, Edit edit) {
  const TensorImpl& base = impl(x);
  Tensor result = edit(Layout(base)).on(base);
  if (wants_grad(x)) record_part(op, result, x, edit(Layout(base.shape, contiguous_strides(base.shape))));
  return result;
}

Tensor take_range(const char* op, const Tensor& x, int axis, std::int64_t start, std::int64_t length,
                  std::int64_t step) {
  if (!wants_grad(x)) return alias_along(impl(x), axis, start, length, step);
  return part_of(op, x, [&](Layout layout) {
    layout.offset = start * layout.strides[axis];
    layout.shape[axis] = length;
    layout.strides[axis] *= step;
    return layout;
  });
}

}  // namespace

void detail::record_part(const char* op, const Tensor& view, const Tensor& base, const Layout& part) {
  record(op, view, {base}, Differentiable{[op, part](Backward& pass) {
           const auto add = [&](const Tensor& total, bool has_values) {
             has_values ? part.on(impl(total)).add_(pass.grad()) : part.on(impl(total)).copy_(pass.grad());
           };
           pass.add_to_part(0, add, [op, part](Backward& /*pass*/, const Tensor& x) { return take_part(op, x, part); });
         }});
}

Tensor detail::take_part(const char* op, const Tensor& x, const Layout& part) {
  const Tensor whole = contiguous(x);
  Tensor result = part.on(impl(whole));
  if (wants_grad(whole)) record_part(op, result, whole, part);
  return result;
}

Steps::Steps(const char* op, const Slice& slice, std::int64_t size) {
  if (slice.step <= 0) fail("{}: a slice's step must be positive, got {}", op, slice.step);
  const auto place = [&](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  start = place(slice.start.value_or(0));
  const std::int64_t span = place(slice.stop.value_or(size)) - start;
  length = span > 0 ? (span - 1) / slice.step + 1 : 0;
  step = length > 1 ? slice.step : 1;
}

Shape detail::infer_shape(const char* op, Shape shape, const Shape& old_shape) {
  const Shape asked = shape;
  const std::int64_t numel = old_shape.numel();
  const auto unknown = static_cast<int>(std::find(shape.begin(), shape.end(), -1) - shape.begin());
  if (unknown < shape.size()) shape[unknown] = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; })) {
    fail("{}: sizes cannot be negative, except for a single -1, got {}", op, asked);
  }
  if (unknown < shape.size()) {
    if (shape.numel() == 0) fail("{}: the -1 in {} could be any size", op, asked);
    shape[unknown] = numel / shape.numel();
  }
  if (shape.numel() != numel) fail("{}: {} has {} elements, which do not fit {}", op, old_shape, numel, asked);
  return shape;
}

Tensor view(const Tensor& x, const Shape& shape) {
  const TensorImpl& base = impl(x);
  const Shape sizes = infer_shape("view", shape, base.shape);
  const auto strides = strides_for(base, sizes);
  if (!strides)
    fail("view: shape {} with strides {} cannot be seen as {}; use reshape", base.shape, base.strides, sizes);
  return regrouped("view", x, sizes, *strides);
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Shape sizes = infer_shape("reshape", shape, impl(x).shape);
  if (const auto strides = strides_for(impl(x), sizes)) return regrouped("reshape", x, sizes, *strides);
  return regrouped("reshape", clone(x), sizes, contiguous_strides(sizes));
}

Tensor flatten(const Tensor& x, int start_dim, int end_dim) {
  const Shape shape = x.dim() == 0 ? Shape{1} : x.shape();
  const int first = wrap_dim("flatten", start_dim, shape.size()), last = wrap_dim("flatten", end_dim, shape.size());
  if (first > last) fail("flatten: start_dim {} comes after end_dim {}", start_dim, end_dim);
  const Shape front = with_axis(axes_between(shape, 0, first), first, axes_between(shape, first, last + 1).numel());
  return reshape(x, joined(front, axes_between(shape, last + 1, shape.size())));
}

Tensor unflatten(const Tensor& x, int dim, const Shape& sizes) {
  const Shape shape = x.shape();
  const int axis = wrap_dim("unflatten", dim, shape.size());
  const Shape front = joined(axes_between(shape, 0, axis), infer_shape("unflatten", sizes, {shape[axis]}));
  return view(x, joined(front, axes_between(shape, axis + 1, shape.size())));
}

Tensor squeeze(const Tensor& x) {
  Shape kept;
  for (const std::int64_t size : impl(x).shape) {
    if (size != 1) kept.push_back(size);
  }
  return view(x, kept);
}

Tensor squeeze(const Tensor& x, int dim) {
  const TensorImpl& base = impl(x);
  const int axis = axis_of("squeeze", dim, base.rank());
  if (base.rank() == 0 || base.shape[axis] != 1) return regrouped("squeeze", x, base.shape, base.strides);
  return regrouped("squeeze", x, without_axis(base.shape, axis), without_axis(base.strides, axis));
}

Tensor unsqueeze(const Tensor& x, int dim) {
  const TensorImpl& base = impl(x);
  const int axis = wrap_dim("unsqueeze", dim, base.rank() + 1);
  const std::int64_t stride = axis < base.rank() ? base.strides[axis] * base.shape[axis] : 1;
  return regrouped("unsqueeze", x, with_axis(base.shape, axis, 1), with_axis(base.strides, axis, stride));
}

Tensor permute(const Tensor& x, const Shape& dims) {
  const TensorImpl& base = impl(x);
  Shape shape, strides, inverse = dims;
  unsigned seen = 0;
  for (int i = 0; dims.size() == base.rank() && i < dims.size(); ++i) {
    const int axis = wrap_dim("permute", dims[i], base.rank());
    seen |= 1U << axis;
    shape.push_back(base.shape[axis]);
    strides.push_back(base.strides[axis]);
    inverse[axis] = i;
  }
  if (dims.size() != base.rank() || seen + 1 != 1U << base.rank()) {
    fail("permute: {} does not name each of the {} axes once", dims, base.rank());
  }
  Tensor result = alias(base, shape, strides);
  if (wants_grad(x))
    record("permute", result, {x},
           Differentiable{[inverse](Backward& pass) { pass.give(0, permute(pass.grad(), inverse)); }});
  return result;
}

Tensor transpose(const Tensor& x, int dim0, int dim1) {
  Shape dims;
  for (int axis = 0; axis < x.dim(); ++axis) dims.push_back(axis);
  const int first = axis_of("transpose", dim0, x.dim()), second = axis_of("transpose", dim1, x.dim());
  if (first != second) std::swap(dims[first], dims[second]);
  return permute(x, dims);
}

Tensor t(const Tensor& x) {
  if (x.dim() > 2) fail("t: needs at most 2 axes, got shape {}; use transpose", x.shape());
  return x.dim() == 2 ? transpose(x, 0, 1) : view(x, x.shape());
}

Tensor expand(const Tensor& x, const Shape& shape) {
  const TensorImpl& base = impl(x);
  const int added = shape.size() - base.rank();
  Shape sizes = shape, strides = shape;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    const int own = axis - added;
    if (own >= 0 && sizes[axis] == -1) sizes[axis] = base.shape[own];
    const bool is_kept = own >= 0 && sizes[axis] == base.shape[own];
    fits = sizes[axis] >= 0 && (own < 0 || is_kept || base.shape[own] == 1);
    strides[axis] = is_kept ? base.strides[own] : 0;
  }
  if (!fits) fail("expand: shape {} does not broadcast to {}", base.shape, shape);
  sizes.numel();  // Refuses a count that overflows.
  Tensor result = alias(base, sizes, strides);
  if (wants_grad(x)) record("expand", result, {x}, PassThrough());
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a;
  if (!broadcast_into(shape, b)) fail("broadcast_shapes: shapes {} and {} do not broadcast", a, b);
  return shape;
}

Tensor narrow(const Tensor& x, int dim, std::int64_t start, std::int64_t length) {
  const int axis = wrap_dim("narrow", dim, impl(x).rank());
  const std::int64_t size = impl(x).shape[axis], first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail("narrow: {} positions from {} do not fit axis {} of size {}", length, start, axis, size);
  }
  return take_range("narrow", x, axis, first, length, 1);
}

Tensor slice(const Tensor& x, int dim, const Slice& range) {
  const int axis = wrap_dim("slice", dim, impl(x).rank());
  const Steps taken("slice", range, impl(x).shape[axis]);
  return take_range("slice", x, axis, taken.start, taken.length, taken.step);
}

Tensor diagonal(const Tensor& x, std::int64_t offset, int dim1, int dim2) {
  const int rows = wrap_dim("diagonal", dim1, x.dim()), columns = wrap_dim("diagonal", dim2, x.dim());
  if (rows == columns) fail("diagonal: dim1 and dim2 are both axis {}", rows);
  const std::int64_t down = -std::clamp<std::int64_t>(offset, -x.size(rows), 0),
                     across = std::clamp<std::int64_t>(offset, 0, x.size(columns));
  const auto others = [&](const Shape& all) {
    return without_axis(without_axis(all, std::max(rows, columns)), std::min(rows, columns));
  };
  return part_of("diagonal", x, [&](const Layout& whole) {
    Layout part(others(whole.shape), others(whole.strides));
    part.shape.push_back(std::min(whole.shape[rows] - down, whole.shape[columns] - across));
    part.strides.push_back(whole.strides[rows] + whole.strides[columns]);
    part.offset = down * whole.strides[rows] + across * whole.strides[columns];
    return part;
  });
}

Tensor select(const Tensor& x, int dim, std::int64_t index) {
  const int axis = wrap_dim("select", dim, impl(x).rank());
  const std::int64_t position = wrap_position("select", index, impl(x).shape[axis], axis);
  return part_of("select", x, [&](const Layout& whole) {
    Layout part(without_axis(whole.shape, axis), without_axis(whole.strides, axis));
    part.offset = position * whole.strides[axis];
    return part;
  });
}

}  // namespace sheaf
