#pragma once

// What a back end is: memory, and one `run` for each kind of job. Only `submit` and a replay call those.
//
// A `run` may return before the work is done, but work on one device happens in the order of the calls. Any thread may
// call, for any device.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/jobs/kinds.h"
#include "sheaf/runtime.h"

namespace sheaf::detail {

#define SHEAF_DECLARE(Kind) void run(const Kind& job);
namespace cpu {
SHEAF_JOBS(SHEAF_DECLARE)
}
namespace cu {
SHEAF_JOBS(SHEAF_DECLARE)
}
#undef SHEAF_DECLARE

/// Whether the CPU has a way to run this job that beats patches times a matrix. It looks at no address.
bool can_convolve(const Convolution& job);

// The CPU has no counterpart for the rest. It is defined by `cuda/`, or by no_cuda.cc in a build without CUDA.

MemoryStats gpu_memory_stats(Device device);
void empty_gpu_cache(Device device);

/// `gpu::allow_tf32`.
bool is_tf32_allowed();

/// Throws unless the GPU exists and its kernels may use `data`.
void require_on_gpu(const char* op, const void* data, Device device);
/// Calls `release` once this thread's queued work on the GPU is done. That means a wait or, in a capture, the end of
/// the graph's life.
void after_queued_work(Device device, std::function<void()> release) noexcept;

std::shared_ptr<void> allocate_pinned(std::size_t bytes);
bool is_pinned_memory(const void* data);

/// Work that can be queued again and again.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() const = 0;
};

/// Records what `work`, which must not throw, queues on `device`. Runs none of it. Throws if CUDA rejects the
/// recording.
std::unique_ptr<Graph> capture_graph(Device device, const std::function<void()>& work);

/// It follows the earlier nodes of its branch, and the given ones of other branches.
struct GraphNode {
  int branch;
  std::span<const int> waits_for;
};

/// Likewise, for work that may run side by side. `queue` gets each node's number in turn, and may throw.
std::unique_ptr<Graph> build_graph(Device device, std::span<const GraphNode> nodes,
                                   const std::function<void(std::size_t)>& queue);
/// Finds out what a first product of this kind would, since a capture cannot.
void prepare_on_gpu(const Gemm& job);

/// The other processes that a thread works with, as a captured step sees them.
class Peers {
 public:
  virtual void run(const Collective& job) = 0;
  /// Returns what `own` gave in each process. If it throws in any, all throw.
  virtual std::vector<std::string> vote(const std::function<std::string()>& own) = 0;
  /// How often they have met. It is the same in all, so it can name what they did together.
  virtual std::uint64_t meetings() const = 0;
  /// All call this between capturing a graph and launching it. If one has left its function early, that stops the
  /// others' at their next meeting. They would otherwise wait there, with their half of its collectives not launched.
  virtual void meet_after_capture() noexcept = 0;
  /// Puts the timeout on the collectives in a graph that has just been launched.
  virtual void follow_graph() = 0;

 protected:
  ~Peers() = default;
};

/// A moment in a device's work.
class Stamp {
 public:
  virtual ~Stamp() = default;
  /// Waits for both moments, which are of one device.
  virtual double seconds_since(const Stamp& earlier) const = 0;
  /// Does not wait.
  virtual bool has_come() const = 0;
};

/// The end of what this thread has queued so far. The first takes any device, and is the timer's.
std::unique_ptr<Stamp> stamp(Device device);
std::unique_ptr<Stamp> stamp_gpu(Device device);

/// NVTX.
void push_range(const char* name);
void pop_range();

}  // namespace sheaf::detail
