#pragma once

// What all reductions share.

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/kernels/settings.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

/// The axes that a reduction removes from a shape.
struct Reduced {
  Reduced(const char* name, const Shape& shape, const Dims& dims, bool keepdim) : op(name), kept(shape) {
    if (dims.list().empty()) mask = (1U << shape.size()) - 1;
    for (const std::int64_t dim : dims.list()) {
      const int axis = axis_of(op, dim, shape.size());
      if (has(axis)) fail("{}: {} names axis {} twice", op, dims.list(), axis);
      if (!shape.empty()) mask |= 1U << axis;
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (has(axis)) length *= std::exchange(kept[axis], 1);
      if (keepdim || !has(axis)) result.push_back(kept[axis]);
    }
  }

  bool has(int axis) const { return (mask >> axis & 1) != 0; }

  const char* op;
  unsigned mask = 0;
  /// The result's shape with the reduced axes kept, and as the caller asked for it.
  Shape kept, result;
  /// Elements that go into each one of the result.
  std::int64_t length = 1;
};

/// Runs the kernel, and records nothing. A sum is divided by `divisor`.
Tensor reduce(ReduceOp op, const Tensor& x, const Reduced& axes, DType dtype, double divisor = 1);

/// Gives an input the sums of `terms` over the leading axes that it lacks, straight into its gradient where it can.
void give_column_sums(Backward& pass, int input, const Tensor& terms);

/// A tensor with its reduced axes made into one.
struct AsRows {
  /// It is `x` or a view of it where the strides allow, and has its history.
  AsRows(const Tensor& x, const Reduced& axes);

  Tensor rows;
  int axis;
};

}  // namespace sheaf::detail
