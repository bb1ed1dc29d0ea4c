#pragma once

// Jobs on matrices.

#include <array>

#include "core/jobs/kinds/maps.h"
#include "core/kernels/divisor.h"

namespace sheaf::detail {

/// A batch of row-major matrices, each stored as it is or as its transpose.
struct Matrix : Address {
  bool transposed;
  /// Elements between stored rows, at least the length of one; and between matrices, positive when there are several.
  std::int64_t ld, batch_stride;
};

/// `c = activation(a @ b)`, with `bias` or the old `c` added first. All share one floating-point type.
struct Gemm {
  const char* name() const;
  void list(auto& range) const {
    const auto read = [&](const Matrix& x, std::int64_t rows, std::int64_t columns) {
      const std::int64_t strides[] = {x.batch_stride, x.transposed ? 1 : x.ld, x.transposed ? x.ld : 1};
      range(Use::read, x, dtype, std::array{batch, rows, columns}, strides);
    };
    range(accumulate ? Use::update : Use::write, c, dtype, batch * m * n);
    read(a, m, k);
    read(b, k, n);
    range(Use::read, bias, dtype, n);
    range(Use::read, gate, dtype, m * n);
  }
  /// The activation, as a pass of its own over the result.
  Map activation_pass() const;
  /// Whether launching it costs a GPU more than running it. The limits are estimates, which the kit's benchmarks test.
  bool is_small() const {
    return dtype == DType::f32 && !allows_tf32 && batch == 1 && k <= 256 && m * n * k <= 1 << 20;
  }

  Device device;
  DType dtype;
  std::int64_t batch, m, n, k;
  /// [m, k] and [k, n].
  Matrix a, b;
  /// Contiguous [batch, m, n].
  Address c;
  /// Absent, or a contiguous [n] to add to each row. Never together with `accumulate` or a batch.
  Address bias = {};
  bool accumulate = false;
  /// Never together with a batch.
  Activation activation = Activation::none;
  /// Only for f32 on a GPU.
  bool allows_tf32 = false;
  /// Absent, or the result of a ReLU, laid out as `c`, to apply that ReLU's gradient last. Only a capture sets it, for
  /// a small product on the CPU.
  Address gate = {};
};

/// Replaces each of a contiguous [batch, size, size] by its lower Cholesky factor, and reads only the lower triangle.
/// The type is f32 or f64.
struct Cholesky {
  static const char* name() { return "cholesky"; }

  void list(auto& range) const {
    range(Use::update, matrices, dtype, batch * size * size);
    range(Use::write, failures, DType::i32, batch);
  }

  Device device;
  DType dtype;
  /// Each failure is 0, or the order of the first leading minor that is not positive definite.
  Address matrices, failures;
  std::int64_t batch, size;
};

/// Replaces each of a contiguous [batch, size, columns] by the X for which `triangle @ X` gives it. The type is f32 or
/// f64.
struct TriangularSolve {
  static const char* name() { return "solve_triangular"; }

  void list(auto& range) const {
    range(Use::update, sides, dtype, batch * size * columns.value);
    range(Use::read, triangles, dtype, std::array{batch, size, size}, strides);
  }

  Device device;
  DType dtype;
  Address triangles, sides;
  std::int64_t strides[3], batch, size;
  Divisor columns;
  bool is_upper, has_unit_diagonal;
};

}  // namespace sheaf::detail
