#pragma once

#include "sheaf/tensor.h"

// A view shares its memory with `x`. Negative axes count from the end.

namespace sheaf {

/// The same elements in another shape, where one size may be -1. Throws if the strides do not allow it.
Tensor view(const Tensor& x, const Shape& shape);
/// As `view`, but copies where that would throw.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Reshapes the axes from `start_dim` to `end_dim` into one.
Tensor flatten(const Tensor& x, int start_dim = 0, int end_dim = -1);

/// Divides one axis into several, of which one may be -1.
Tensor unflatten(const Tensor& x, int dim, const Shape& sizes);

/// Drops every axis of size 1.
Tensor squeeze(const Tensor& x);
/// Drops `dim` if its size is 1.
Tensor squeeze(const Tensor& x, int dim);
/// Inserts an axis of size 1.
Tensor unsqueeze(const Tensor& x, int dim);

/// Axis `i` of the result is axis `dims[i]` of `x`.
Tensor permute(const Tensor& x, const Shape& dims);
Tensor transpose(const Tensor& x, int dim0, int dim1);
/// Transposes a matrix; a vector or a scalar stays as it is.
Tensor t(const Tensor& x);

/// Repeats axes of size 1, and adds leading ones, without copying. A size of -1 keeps that axis.
Tensor expand(const Tensor& x, const Shape& shape);
/// The shape that tensors of these shapes broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// `length` positions along `dim`, from `start`.
Tensor narrow(const Tensor& x, int dim, std::int64_t start, std::int64_t length);
/// A Slice along one axis.
Tensor slice(const Tensor& x, int dim, const Slice& range);
/// One position along `dim`, without that axis.
Tensor select(const Tensor& x, int dim, std::int64_t index);
/// The diagonal of two axes, as a last axis in their place. A positive `offset` is above the main one.
Tensor diagonal(const Tensor& x, std::int64_t offset = 0, int dim1 = 0, int dim2 = 1);

}  // namespace sheaf
