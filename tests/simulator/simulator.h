#pragma once

// A test's controls over the simulated GPUs. See docs/gpu.md.
//
// The simulator implements the calls that sheaf makes, and no others. A misuse that CUDA reports gets the same error
// here. One that CUDA would let pass, or hang on, stops the program with a message that starts "simulated GPU:".

#include <cstdint>

namespace sheaf::simulator {

/// When queued work runs. Both keep every rule of streams and events, and break every other expectation.
enum class Schedule {
  /// Only what a wait covers. The host then sees stale data wherever it forgot to wait.
  late,
  /// All that can, at any wait, and the newest first. Work then overtakes whatever it forgot to wait for.
  early,
};

/// Returns the schedule that it replaces.
Schedule set_schedule(Schedule schedule);

enum class Failure {
  /// cudaMalloc finds no memory.
  allocation,
  /// A kernel, a product or one of CUB's algorithms does not start.
  launch,
  /// A kernel dies as it runs, which is final for its device.
  crash,
  /// cuBLASLt has no kernel to offer.
  heuristic,
  /// A capture ends as one that a forbidden call has spoiled.
  capture,
  /// One rank's call to NCCL fails.
  nccl_call,
  /// A collective never finishes, and NCCL reports an error.
  nccl_error,
  /// A collective never finishes, and NCCL says nothing.
  nccl_hang,
};

/// Lets `after` chances pass, and then fails `times` in a row. `times = 0` takes it back.
void inject(Failure failure, int after = 0, int times = 1);

/// What ncclGetVersion gives, such as 22602 for 2.26.2. Returns the version that it replaces.
int set_nccl_version(int version);

/// Totals over all devices.
struct Counters {
  /// Kernels, products, CUB's algorithms and graphs. Work counts when it is captured, and not when it is replayed.
  std::int64_t launches = 0;
  /// Every wait for a stream, and any wait for an event that had to block.
  std::int64_t synchronisations = 0;
  std::int64_t allocations = 0;
  /// Allocations, streams, events, graphs and NCCL ranks that exist now.
  std::int64_t resources = 0;
  /// Copies between the host and a GPU.
  std::int64_t transfers = 0;
};

Counters counters();

struct GraphShape {
  /// Its kernels, products and CUB's algorithms, and the most of them on one path.
  std::int64_t launches = 0, longest_chain = 0;
};

/// Of the graph that this thread launched last.
GraphShape last_graph();

/// Whether this processor has memory protection keys, which catch the host or another GPU touching device memory.
bool protects_memory();

}  // namespace sheaf::simulator
