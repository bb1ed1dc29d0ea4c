#pragma once

#include "core/tensor/impl.h"

namespace sheaf::detail {

/// A way to look at a tensor's memory. Views are made by editing one, and so are their gradients.
struct Layout {
  explicit Layout(const TensorImpl& tensor) : shape(tensor.shape), strides(tensor.strides) {}
  Layout(const Shape& sizes, const Shape& steps) : shape(sizes), strides(steps) {}

  Tensor on(const TensorImpl& base) const { return alias(base, shape, strides, offset); }

  Shape shape, strides;
  std::int64_t offset = 0;
};

/// Gives `view`, a part of `base` in which no element repeats, its gradient: zero outside that part. `part` is where
/// the view would lie if `base` were contiguous.
void record_part(const char* op, const Tensor& view, const Tensor& base, const Layout& part);
/// That part of `x`, with its gradient.
Tensor take_part(const char* op, const Tensor& x, const Layout& part);

/// A Slice, worked out for an axis of a given size.
struct Steps {
  Steps(const char* op, const Slice& slice, std::int64_t size);
  std::int64_t start, length, step;
};

/// `shape` with its -1, if any, replaced so that it holds as many elements as `old_shape`.
Shape infer_shape(const char* op, Shape shape, const Shape& old_shape);

}  // namespace sheaf::detail
