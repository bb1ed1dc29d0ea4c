#pragma once

// The front end of the functors of core/kernels/rows-inl.h.

#include "core/kernels/rows-inl.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

/// Whether to run a row functor along this axis, and not its definition in ordinary ops. A GPU gives a row at most one
/// block, so a few very long rows would leave it idle. Long rows with a stride waste most of each load, unless they are
/// in its cache.
bool suits_rows(const Tensor& x, int axis);

struct RowCall {
  RowOp op;
  int axis;
  DType compute;
  /// As in a RowWise job.
  const char *caller = nullptr, *message = nullptr;
};

/// Checks nothing and records nothing. All operands broadcast to the first input, and are on its device. One that has
/// a value for each row keeps `axis`, with size 1. An undefined output is not wanted.
void run_rows(const RowCall& call, std::initializer_list<Tensor> outputs, std::initializer_list<Operand> inputs);

/// A new tensor that has one value for each row of `x`.
Tensor allocate_for_rows(const Tensor& x, int axis, DType dtype);

}  // namespace sheaf::detail
