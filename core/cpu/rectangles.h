#pragma once

// A Loop seen as rows and columns: its last axis is the columns, and all others together number the rows.

#include <algorithm>

#include "core/cpu/threads.h"
#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {

/// Strided memory with two axes.
struct Plane {
  char* data;
  DType dtype;
  std::int64_t row_stride, column_stride;

  Plane from(std::int64_t row, std::int64_t column) const {
    const auto size = static_cast<std::int64_t>(element_size(dtype));
    return {data == nullptr ? data : data + (row * row_stride + column * column_stride) * size, dtype, row_stride,
            column_stride};
  }
  Plane upside_down(std::int64_t rows) const { return {from(rows - 1, 0).data, dtype, -row_stride, column_stride}; }
  Plane transposed() const { return {data, dtype, column_stride, row_stride}; }
};

/// The plane of an operand that may be an immediate. That is then read as the kind of number that `wanted` is.
inline Plane or_immediate(const Plane& plane, const LoopOperand& operand, DType wanted) {
  if (plane.data != nullptr) return plane;
  auto& own = const_cast<LoopOperand&>(operand);
  return is_floating_point(wanted) ? Plane{reinterpret_cast<char*>(&own.real), DType::f64, 0, 0}
                                   : Plane{reinterpret_cast<char*>(&own.integer), DType::i64, 0, 0};
}

/// A part of a loop.
struct Region {
  std::int64_t first_row, end_row, first_column, end_column;
};

/// The positions of a RowCopies.
struct Chosen {
  const std::int64_t* positions;
  std::int64_t size;
  bool scatters;
};

void copy_rows(const RowCopy& copy);
/// Copies with conversion.
void copy_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns);

/// Calls `body(planes, rows, columns)` for each rectangle of a region, with one plane per operand.
template <class Body>
void for_each_rectangle(const Loop& loop, const Region& region, const Body& body) {
  const int last = loop.rank - 1;
  for (std::int64_t row = region.first_row; row < region.end_row;) {
    Plane planes[Loop::max_operands];
    std::int64_t position[max_rank];
    std::int64_t rest = row;
    for (int axis = last - 1; axis > 0; --axis) {
      position[axis] = rest % loop.shape[axis];
      rest /= loop.shape[axis];
    }
    position[0] = rest;
    position[last] = region.first_column;
    for (int i = 0; i < loop.count; ++i) {
      const LoopOperand& operand = loop.operands[i];
      std::int64_t offset = 0;
      for (int axis = 0; axis <= last; ++axis) offset += position[axis] * operand.strides[axis];
      planes[i] = {static_cast<char*>(operand.data) + offset * static_cast<std::int64_t>(element_size(operand.dtype)),
                   operand.dtype, last > 0 ? operand.strides[last - 1] : 0, operand.strides[last]};
    }
    const std::int64_t rows = last > 0 ? std::min(loop.shape[last - 1] - position[last - 1], region.end_row - row) : 1;
    body(planes, rows, region.end_column - region.first_column);
    row += rows;
  }
}

inline std::int64_t columns_of(const Loop& loop) { return loop.shape[loop.rank - 1]; }

inline std::int64_t rows_of(const Loop& loop) {
  std::int64_t rows = 1;
  for (int axis = 0; axis < loop.rank - 1; ++axis) rows *= loop.shape[axis];
  return rows;
}

inline Region whole(const Loop& loop) { return {0, rows_of(loop), 0, columns_of(loop)}; }

/// For work whose order is free: the loop with the best axis for its rows. That is the one along which a transposed
/// operand is contiguous or, where rectangles would be tiny, the longest.
Loop with_best_rows(Loop loop);
/// Swaps the rows and the columns, if fewer bytes then have to be transposed.
Loop with_best_columns(Loop loop);

/// Calls `body(region)` on parts that cover the loop, on several threads if it is large.
template <class Body>
void for_each_region(const Loop& loop, const Body& body) {
  const std::int64_t rows = rows_of(loop), columns = columns_of(loop);
  // Rectangles that interleave in memory go a band of each at a time, so that it passes through the cache once.
  constexpr std::int64_t band = 256;
  const std::int64_t* strides = loop.operands[0].strides;
  if (const int axis = loop.rank - 2;
      axis > 0 && loop.shape[axis] > 4 * band && columns < 64 && strides[axis] > strides[0]) {
    const std::int64_t height = loop.shape[axis];
    return parallel_for((height + band - 1) / band, loop.numel / height * band,
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t top = begin * band; top < end * band; top += band) {
                            for (std::int64_t first = 0; first < rows; first += height)
                              body(Region{first + top, first + std::min(top + band, height), 0, columns});
                          }
                        });
  }
  if (rows >= 16 || columns < parallel_grain) {
    return parallel_for(rows, columns, [&](std::int64_t begin, std::int64_t end) {
      body(Region{begin, end, 0, columns});
    });
  }
  constexpr std::int64_t run = 256;  // Whole vectors and cache lines.
  parallel_for((columns + run - 1) / run, rows * run, [&](std::int64_t begin, std::int64_t end) {
    body(Region{0, rows, begin * run, std::min(end * run, columns)});
  });
}

}  // namespace sheaf::detail::cpu
