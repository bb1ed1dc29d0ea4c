#pragma once

#include <concepts>
#include <cstdint>
#include <span>

#include "core/jobs/range.h"
#include "sheaf/scalar.h"

namespace sheaf::detail {

/// One operand of a Loop: strided memory or, when `data` is null, an immediate number.
struct LoopOperand : Address {
  DType dtype;
  /// In elements; 0 along a broadcast axis and for an immediate. Only the source of a copy may have negative ones.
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
  static constexpr int max_operands = 17;

  Loop(Device where, const Shape& sizes);
  /// One axis, which needs no simplifying. A template, so that `{length}` still means a Shape.
  template <std::same_as<std::int64_t> Length>
  Loop(Device where, Length length) : device(where), rank(1), numel(length) {
    shape[0] = length;
  }

  /// Adds a tensor whose shape broadcasts to the loop's.
  void add(const Address& tensor, DType dtype, const Shape& strides);
  void add(Scalar immediate);
  /// Adds memory to a loop of one axis.
  void add_line(const Address& first, DType dtype) {
    LoopOperand& operand = operands[count++];
    static_cast<Address&>(operand) = first;
    operand.dtype = dtype;
    operand.strides[0] = 1;
  }
  /// Call once, after the last operand.
  void simplify();
  /// The same, but `axis` stays whole and comes last, after at least one other.
  void simplify_around(int axis);
  void swap_axes(int a, int b);

  /// Lists one operand, or all of them, of which the first `outputs` are written.
  void list(auto& range, int i, Use use) const {
    range(use, operands[i], operands[i].dtype, std::span(shape, shape + rank), operands[i].strides);
  }
  void list(auto& range, int outputs) const {
    for (int i = 0; i < outputs; ++i) list(range, i, Use::write);
    for (int i = outputs; i < count; ++i) list(range, i, Use::read);
  }

  Device device;
  int rank;
  int count = 0;
  std::int64_t numel = 1;
  std::int64_t shape[max_rank];
  LoopOperand operands[max_operands];
};

}  // namespace sheaf::detail
