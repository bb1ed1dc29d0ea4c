#pragma once

// Runs a row kernel over a Loop.
//
// A kernel only knows vectors in its compute type, in one of two layouts. Its lanes go along one contiguous row, or
// each lane has a row of its own. The second suits rows that are short or lie side by side. An operand that is not laid
// out as needed is packed, a block of rows at a time, which takes care of conversions and strides once for all ops.

#include "core/cpu/rectangles.h"

namespace sheaf::detail::cpu {

/// A block of rows. A group is one row, or as many as there are lanes.
struct RowArguments {
  struct Operand {
    char* data;
    /// Elements from one group to the next.
    std::int64_t group_step;
    bool is_wanted;
  } operands[RowOperands::most];
  bool is_along;
  std::int64_t groups, length;
  /// Elements from one vector of a group to the next.
  std::int64_t step;
  /// Room for all the vectors of a group.
  char* kept;
};

struct RowKernel {
  /// False if it refuses a row.
  bool (*run)(const RowArguments&);
  RowOperands operands;
  DType compute;
  int lanes;
};

/// The loop is that of a RowWise job. False if a row is refused.
bool run_rows(const RowKernel& kernel, const Loop& loop);

/// Runs a Reduce as a row kernel. Its integers and positions must be exact in `compute`.
void reduce_as_rows(const Reduce& job, DType compute);

}  // namespace sheaf::detail::cpu
