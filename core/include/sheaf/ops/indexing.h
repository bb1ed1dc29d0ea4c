#pragma once

#include <span>

#include "sheaf/tensor.h"

// Positions are i32 or i64, on the tensor's device or on the CPU; negative ones count from the end. One that is out of
// range throws at once if it is on the CPU, and at the next synchronisation if it is on a GPU.

namespace sheaf {

/// Python's `x[indices]`. Gives a view unless an index is a tensor. A bool tensor waits for the device.
Tensor index(const Tensor& x, std::span<const Index> indices);

/// The slices of `x` along `dim` at the positions in the vector `index`.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);

/// `result[i][j] = x[index[i][j]][j]` for `dim` 0, and likewise for other axes.
Tensor gather(const Tensor& x, int dim, const Tensor& index);

/// The reverse of `gather`: a copy of `x` in which `result[index[i][j]][j] = source[i][j]` for `dim` 0. Where positions
/// repeat, any one value may win.
Tensor scatter(const Tensor& x, int dim, const Tensor& index, const Operand& source);
/// The same, but adds, in a repeatable order.
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source);

/// Adds an axis of `num_classes`, with an i64 1 at each class. A negative class is out of range.
Tensor one_hot(const Tensor& classes, std::int64_t num_classes);

/// A copy with the order reversed along `dims`.
Tensor flip(const Tensor& x, const Dims& dims);

/// The coordinates of the non-zero elements, as [count, x.dim()]. Waits for the device.
Tensor nonzero(const Tensor& x);

/// The positions that sort `x` along `dim`. Equal elements keep their order, and NaN counts as the largest.
Tensor argsort(const Tensor& x, int dim = -1, SortOptions options = {});

ValuesAndIndices sort(const Tensor& x, int dim = -1, SortOptions options = {});

/// The `k` largest along `dim`, in order.
ValuesAndIndices topk(const Tensor& x, std::int64_t k, int dim = -1, TopKOptions options = {});

struct SearchOptions {
  /// A value goes after the elements that equal it, and not before them.
  bool right = false;
};

/// Where each value would go to keep the last axis of `sorted` in order. That is one vector, or it has the leading axes
/// of `values`.
Tensor searchsorted(const Tensor& sorted, const Operand& values, SearchOptions options = {});
/// The same, with the arguments the other way round.
Tensor bucketize(const Tensor& values, const Tensor& boundaries, SearchOptions options = {});

/// Over all elements, or along one axis. `q` is from 0 to 1, and a vector of them adds a first axis. NaN gives NaN.
Tensor quantile(const Tensor& x, const Operand& q, std::optional<int> dim = {}, const QuantileOptions& options = {});

}  // namespace sheaf
