#pragma once

// What `core` needs from CUDA that the CPU has no counterpart for. Defined by `cuda/`, or by no_cuda.cc.

#include <cstddef>
#include <functional>
#include <memory>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// Throws unless the GPU exists and its kernels may use `data`.
void require_on_gpu(const char* op, const void* data, Device device);
/// Calls `release` once this thread's queued work on the GPU is done. That means a wait or, in a capture, the end of
/// the graph's life.
void after_queued_work(Device device, std::function<void()> release) noexcept;

std::shared_ptr<void> allocate_pinned(std::size_t bytes);
bool is_pinned_memory(const void* data);
enum class Direction : bool { to_gpu, to_host };
/// Queues a copy between a GPU and `pinned`, a contiguous tensor, which is kept until the copy is done.
void queue_copy(Direction direction, Device device, void* on_gpu, Tensor pinned);

class Graph {
 public:
  virtual ~Graph() = default;
  /// On this thread's stream.
  virtual void launch() const = 0;
};

/// Records what `work`, which must not throw, queues on `device`. Runs none of it. Throws if CUDA rejects the
/// recording.
std::unique_ptr<Graph> capture_graph(Device device, const std::function<void()>& work);
/// Whether this thread is inside `capture_graph`.
bool is_capturing();

/// A moment in a device's work.
class Stamp {
 public:
  virtual ~Stamp() = default;
  /// Waits for both moments, which are of one device.
  virtual double seconds_since(const Stamp& earlier) const = 0;
};

/// The end of what this thread has queued so far.
std::unique_ptr<Stamp> stamp_gpu(Device device);

/// NVTX.
void push_range(const char* name);
void pop_range();

}  // namespace sheaf::detail
