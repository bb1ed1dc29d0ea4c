#pragma once

// Jobs that run no kernel of ours: they move memory, lend it, or wait.

#include <span>

#include "core/jobs/range.h"
#include "core/kernels/settings.h"

namespace sheaf::detail {

class Peers;

/// Copies to, from or between GPUs, in order with the work on both sides. `device` is the source if that is a GPU.
struct Transfer {
  const char* name() const { return to.storage->device.is_cpu() ? "copy_to_host" : "copy_to_gpu"; }
  void list(auto& range) const {
    range(Use::write, to, DType::u8, bytes);
    range(Use::read, from, DType::u8, bytes);
  }

  Device device;
  Address to, from;
  std::int64_t bytes;
  /// The host's side is pinned, and is kept until the copy is done. Otherwise it is done with on return, and a copy to
  /// the host counts as a Wait.
  bool is_queued;
};

/// An all-reduce or a broadcast among processes, in place on a contiguous tensor. Its `peers` run it.
struct Collective {
  const char* name() const { return root < 0 ? "all_reduce" : "broadcast"; }
  void list(auto& range) const {
    range(Use::update, buffer, dtype, count);
    range(Use::update, turn, DType::u8, 1);
  }

  Device device;
  Peers* peers;
  /// All collectives claim to change the byte at `turn`, so that no pass changes their order, which all ranks share.
  Address buffer, turn;
  DType dtype;
  std::int64_t count;
  /// -1 for an all-reduce, whose `op` is a sum, a maximum or a minimum.
  int root;
  ReduceOp op;
  /// A plain one only starts, and its caller waits for it later. In a replay there is no such caller.
  bool is_replayed = false;
};

/// Says that code outside the back ends is about to use a tensor: the host, a user's kernel, MPI or NCCL. There is
/// nothing to run.
struct Lend {
  static const char* name() { return "lend"; }
  void list(auto& range) const { range(use, first, dtype, sizes, strides.begin()); }

  Device device;
  Use use;
  Address first;
  DType dtype;
  Shape sizes, strides;
};

/// Makes the host wait for this thread's work on the device, and throws any fault that a kernel has met.
struct Wait {
  static const char* name() { return "synchronize"; }
  void list(auto& /*range*/) const {}

  Device device;
};

class Graph;

/// Replays a captured step. The ranges leave out the memory that the graph keeps to itself.
struct Replay {
  static const char* name() { return "CapturedStep"; }
  void list(auto& range) const {
    for (const Range& x : ranges) range(x.use, x.first, x.dtype, x.sizes, x.strides.begin());
  }

  Device device;
  const Graph* graph;
  std::span<const Range> ranges;
};

}  // namespace sheaf::detail
