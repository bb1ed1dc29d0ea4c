#pragma once

#include <string_view>
#include <vector>

#include "sheaf/tensor.h"

// Operands share one floating-point type and one device.

namespace sheaf {

/// The matrix product. Leading axes are a batch and broadcast; a vector acts as one row or one column.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `matmul` for exactly two matrices, or two vectors.
Tensor mm(const Tensor& a, const Tensor& b);
Tensor dot(const Tensor& a, const Tensor& b);

/// `matmul` for exactly [batch, m, k] and [batch, k, n].
Tensor bmm(const Tensor& a, const Tensor& b);

struct ProductOptions {
  double beta = 1, alpha = 1;
};

/// `beta * input + alpha * bmm(a, b)`, as for an ensemble of Linear layers. With a `beta` of 0, `input` is not read.
Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductOptions options = {});

/// `x @ weight.T + bias` in one pass, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// Sums products as an equation such as "bij,bjk->bik" or "...i,...i" says. Operands are joined from left to right.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

template <std::convertible_to<Tensor>... Rest>
Tensor einsum(std::string_view equation, const Tensor& first, const Rest&... rest) {
  return einsum(equation, std::vector<Tensor>{first, rest...});
}

/// The cross product along an axis of size 3. The operands broadcast.
Tensor cross(const Tensor& a, const Tensor& b, int dim = -1);

/// A copy with zeros above, or below, a diagonal of the last two axes. These take any type.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);
/// Matrices that have the last axis of `x` on their diagonal.
Tensor diag_embed(const Tensor& x);

// These are for batches of small matrices: a GPU gives each a thread. Halves compute in f32.

struct CholeskyOptions {
  bool upper = false;
};

/// The lower triangle L for which `L @ L.T` is `x`. A matrix that is not positive definite throws: at once on the CPU,
/// and at the next synchronisation on a GPU.
Tensor cholesky(const Tensor& x, CholeskyOptions options = {});
/// The X for which `factor @ factor.T @ X` is `b`.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, CholeskyOptions options = {});

struct SolveTriangularOptions {
  /// Give it: which triangle of `a` is read.
  std::optional<bool> upper = {};
  /// Otherwise it is `X @ a` that is `b`.
  bool left = true;
  /// The diagonal counts as ones.
  bool unitriangular = false;
};

/// The X for which `a @ X` is `b`. The leading axes broadcast.
Tensor solve_triangular(const Tensor& a, const Tensor& b, SolveTriangularOptions options);

}  // namespace sheaf
