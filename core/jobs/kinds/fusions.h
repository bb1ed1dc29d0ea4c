#pragma once

// Jobs that only a capture makes, out of several others.

#include <span>

#include "core/jobs/kinds/maps.h"
#include "core/jobs/kinds/reductions.h"

namespace sheaf::detail {

/// Maps and Fused jobs over one loop, in one kernel.
///
/// Each element has registers of the compute type. The first hold the loop's operands, outputs first, and the rest hold
/// values on the way. An output may also be an input, exactly, which no link reads once the output is written.
struct Chain {
  static constexpr int most_links = 24, most_registers = 32, most_axes = 4, longest_sum = 4096;
  /// Over more elements a GPU's time goes to memory and not to launches, and each op's own kernel moves that better.
  /// This is an estimate, which the kit's benchmarks test.
  static constexpr std::int64_t largest_on_gpu = 1 << 20;
  struct Link {
    static constexpr int most_operands = 10;

    /// Whether `op` is a FusedOp, or else a MapOp.
    bool is_fused;
    std::uint8_t op, outputs, count, registers[most_operands];
  };

  static const char* name() { return "chain"; }
  void list(auto& range) const {
    loop.list(range, outputs);
    if (sum.in.data == nullptr) return;
    range(Use::write, sum.in, compute, loop.numel);
    range(Use::write, sum.out, sum.out_dtype, sum.outer);
  }

  int outputs;
  DType compute;
  Loop loop;
  int length;
  Link links[most_links];
  /// Absent or, on a GPU, a sum or a sum of squares over the rows of a contiguous output.
  Reduce sum;
};

/// Several sums in f32 with no divisor, in one kernel on a GPU. None reads or writes what another writes.
struct Sums {
  static constexpr std::size_t most = 8;
  /// The elements of one input. A larger sum gains little, and would keep its input alive until the others are ready.
  static constexpr std::int64_t largest = 1 << 20;

  static const char* name() { return "sums"; }
  void list(auto& range) const {
    for (const Reduce& line : lines) line.list(range);
  }

  Device device;
  std::span<const Reduce> lines;
};

}  // namespace sheaf::detail
