#pragma once

// Runs an element-wise kernel over a Loop.
//
// A kernel only knows rows of whole vectors in its compute type. An operand that is already like that is passed as it
// is. Any other is packed into a tile that stays in the L1 cache, which takes care of conversions, strides, tails and
// rows narrower than a vector, once for all ops.

#include "core/cpu/rectangles.h"
#include "core/kernels/settings.h"

namespace sheaf::detail::cpu {

struct KernelArguments {
  /// The outputs, then the inputs.
  struct Operand {
    char* data;
    /// In bytes.
    std::int64_t row_step;
    /// ANDed with the column: all ones, or 0 for an input that is one repeated vector.
    std::int64_t column_mask;
  } operands[Loop::max_operands];
  std::int64_t rows, columns;
  const void* context;
};

struct Kernel {
  void (*run)(const KernelArguments&);
  DType compute;
  int lanes;
  int outputs = 1;
  /// Passed on to `run`.
  const void* context = nullptr;
};

void run_kernel(const Kernel& kernel, const Loop& loop, const Region& region);
/// The whole loop, on several threads if it is large.
void run_kernel(const Kernel& kernel, const Loop& loop);

Kernel kernel_of(MapOp op, DType compute);
Kernel kernel_of(FusedOp op, DType compute);

/// MapOp::copy, which needs no tiles.
void run_copy(const Loop& loop, const Region& region);

}  // namespace sheaf::detail::cpu
