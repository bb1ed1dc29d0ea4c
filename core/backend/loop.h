#pragma once

#include <cstdint>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// One operand of a Loop: strided memory or, when `data` is null, an immediate number.
struct LoopOperand {
  void* data;
  DType dtype;
  /// In elements, never negative; 0 along a broadcast axis and for an immediate.
  std::int64_t strides[max_rank];
  /// An immediate, converted both ways so that a kernel picks the one for its compute type.
  double real;
  std::int64_t integer;
};

/// A row-major walk over one shape by several operands. Operand 0 is the one that a map writes.
///
/// A back end only sees loops that are simplified and not empty: `rank` is at least 1, axes of size 1 are gone, and
/// neighbouring axes are merged wherever all operands allow it. So contiguous operands give rank 1 with strides of 1.
struct Loop {
  /// As many as the gradient of a GRU cell has.
  static constexpr int max_operands = 15;

  Loop(Device where, const Shape& sizes);
  /// One axis, which needs no simplifying. A template, so that `{length}` still means a Shape.
  template <std::same_as<std::int64_t> Length>
  Loop(Device where, Length length) : device(where), rank(1), numel(length) {
    shape[0] = length;
  }

  /// Adds a tensor whose shape broadcasts to the loop's.
  void add(const TensorImpl& tensor);
  void add(Scalar immediate);
  /// Adds memory to a loop of one axis.
  void add_line(void* data, DType dtype, std::int64_t stride = 1) {
    LoopOperand& operand = operands[count++];
    operand.data = data;
    operand.dtype = dtype;
    operand.strides[0] = stride;
  }
  /// Call once, after the last operand.
  void simplify();

  Device device;
  int rank;
  int count = 0;
  std::int64_t numel = 1;
  std::int64_t shape[max_rank];
  LoopOperand operands[max_operands];
};

}  // namespace sheaf::detail
