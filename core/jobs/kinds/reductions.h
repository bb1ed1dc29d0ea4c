#pragma once

// Jobs that reduce lines, or go along them in order.

#include <span>

#include "core/jobs/range.h"
#include "core/kernels/convert.h"
#include "core/kernels/settings.h"

namespace sheaf::detail {

/// Reduces a contiguous [outer, length, inner] to [outer, inner], in the compute type of `in_dtype`. A mean and a sum
/// of squares have the range of f64 on the way. The result does not vary from run to run.
struct Reduce {
  const char* name() const;
  void list(auto& range) const {
    range(Use::write, out, out_dtype, outer * inner);
    range(Use::read, in, in_dtype, outer * length * inner);
  }

  ReduceOp op;
  Device device;
  Address in;
  DType in_dtype;
  Address out;
  DType out_dtype;
  std::int64_t outer, length, inner;
  /// Divides a floating-point sum before it is stored, and a mean then overflows only if its value does.
  double divisor = 1;
};

/// The 2-norm of several contiguous lines together, worked out in f64.
struct ListNorm {
  struct Line : Address {
    DType dtype;
    std::int64_t numel;
  };

  static const char* name() { return "norm"; }
  void list(auto& range) const {
    for (const Address* x : {&norm, &factor}) range(Use::write, *x, dtype, 1);
    for (const Line& line : lines) range(Use::read, line, line.dtype, line.numel);
  }
  /// What brings a norm down to the limit, as PyTorch has it.
  static SHEAF_INLINE double factor_for(double norm, double limit) {
    const double ratio = limit / (norm + 1e-6);
    return ratio > 1 ? 1 : ratio;
  }

  Device device;
  std::span<const Line> lines;
  /// f32 or f64.
  DType dtype;
  Address norm, factor;
  double limit;
};

/// Running sums along the middle axis of a contiguous [outer, length, inner], of a compute type.
struct Cumsum {
  static const char* name() { return "cumsum"; }
  void list(auto& range) const {
    range(Use::write, out, dtype, outer * length * inner);
    range(Use::read, in, dtype, outer * length * inner);
  }

  Device device;
  DType dtype;
  Address in, out;
  std::int64_t outer, length, inner;
  bool starts_at_end = false;
};

/// Running products, laid out likewise. Given `grad`, which is theirs, `out` gets the gradient of `in` instead.
struct Cumprod {
  const char* name() const { return grad.data ? "cumprod_grad" : "cumprod"; }
  void list(auto& range) const {
    range(Use::write, out, dtype, outer * length * inner);
    for (const Address* x : {&in, &grad}) range(Use::read, *x, dtype, outer * length * inner);
    if (grad.data) range(Use::write, scratch, DType::i64, 2 * outer * length * inner);
  }

  Device device;
  DType dtype;
  Address in, out;
  std::int64_t outer, length, inner;
  /// The scratch memory has two words for each element.
  Address grad = {}, scratch = {};
};

/// Every array is a contiguous [outer, length, inner], with time in the middle.
struct Gae {
  static const char* name() { return "gae"; }
  void list(auto& range) const {
    for (const Address* x : {&advantage, &target}) range(Use::write, *x, dtype, outer * length * inner);
    for (const Address* x : {&reward, &value, &next_value}) range(Use::read, *x, dtype, outer * length * inner);
    for (const Address* x : {&done, &terminated}) range(Use::read, *x, DType::boolean, outer * length * inner);
  }

  Device device;
  DType dtype;
  Address reward, value, next_value, done, terminated, advantage, target;
  std::int64_t outer, length, inner;
  double gamma, lambda;
};

}  // namespace sheaf::detail
