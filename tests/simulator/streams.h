#pragma once

// Streams as queues of tasks, which run only when the host waits.

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tests/simulator/machine.h"

namespace sheaf::simulator {

using Stream = CUstream_st;

/// The first `count` tasks of a stream. Without a stream, nothing.
struct Mark {
  Stream* stream = nullptr;
  std::uint64_t count = 0;
};

struct Task {
  std::function<void()> work;
  /// Runs whatever must come first, and says whether the task can then go ahead.
  std::function<bool()> gate;
  /// Orders the tasks of all streams by when they were queued.
  std::uint64_t ticket;
};

/// A null handle is the device's default stream. No stream orders itself against that one, as none of sheaf's would.
Stream& resolve(cudaStream_t handle, int device = current_device);

/// Runs the tasks that `mark` covers and those that they wait for. False if one of them can never finish.
bool reach(Mark mark);

/// Whether this thread is capturing, and has not relaxed the ban on calls that are unsafe then.
bool is_capturing_here();

}  // namespace sheaf::simulator

struct CUgraph_st {
  struct Node {
    std::function<void()> work;
    /// Earlier nodes.
    std::vector<std::size_t> needs;
    bool is_launch = false;
    /// In place of the work, for a node that waits for other GPUs. Each launch has it queue itself.
    std::function<void(sheaf::simulator::Stream&)> queue = {};
  };

  int device;
  std::vector<Node> nodes = {};
};

struct CUstream_st {
  void push(std::function<void()> work, std::function<bool()> gate = {});
  /// Calls `queue` with this stream or, in a capture, with that of each launch.
  void push_collective(std::function<void(CUstream_st&)> queue);
  sheaf::simulator::Mark end() { return {this, done + tasks.size()}; }

  int device = 0;
  std::deque<sheaf::simulator::Task> tasks;
  std::uint64_t done = 0;
  bool is_blocked = false, is_destroyed = false;
  /// How much had been queued when the host was last told "not ready".
  std::uint64_t polled = 0;
  /// While this is set, work goes here and does not run.
  std::shared_ptr<CUgraph_st> capture;
  /// The nodes there that its next work must follow.
  std::vector<std::size_t> tips;
};
