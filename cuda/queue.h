#pragma once

// Where a thread's work on a GPU goes: the device's own stream, unless a scope says otherwise.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cuda/gpu_state.h"

namespace sheaf::detail {

namespace cu {

/// The stream and the memory for capturing a graph. Keep it for as long as the graph, and launch the graph on the
/// stream that is current when this is destroyed.
class PrivatePool : Immovable {
 public:
  explicit PrivatePool(Device device);
  ~PrivatePool();

  Gpu& gpu() const { return gpu_; }
  Pool& pool() const { return *pool_; }

 private:
  Gpu& gpu_;
  OwnedStream stream_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace cu

/// Redirects this thread's work on one GPU. Scopes form a stack, whose top is in the ThreadContext.
class StreamScope : Immovable {
 public:
  /// Forks `stream` from the current one, and joins it again at the end.
  StreamScope(cu::Gpu& gpu, cudaStream_t stream);
  /// For a capture, which runs nothing and so needs no ordering.
  explicit StreamScope(const cu::PrivatePool& capture);
  ~StreamScope();

  static cu::Pool& current_pool(cu::Gpu& gpu);
  /// As `current_pool`, for new work. Throws during a capture on another GPU, whose graph would leave that work out.
  static cu::Pool& pool_for_work(cu::Gpu& gpu);
  /// The pool of this thread's capture, on any GPU, or null.
  static cu::Pool* capture();

 private:
  cu::Gpu& gpu_;
  std::shared_ptr<cu::Pool> pool_;
  const StreamScope* outer_;
};

namespace cu {

/// What an op needs to queue work. Its device is current for as long as it lives.
class Queue {
 public:
  explicit Queue(Device device)
      : gpu(Gpu::of(device)), pool(StreamScope::pool_for_work(gpu)), stream(pool.stream), guard_(device.index()) {}

  /// Waits for the stream, and throws any fault that a kernel met.
  void synchronize(const char* op) const;
  /// Copies to the host, and then does the same.
  void download(void* to, const void* from, std::size_t bytes) const;
  /// Throws during a capture, for an op that a graph could not replay.
  void refuse_capture(const char* op) const;
  /// Memory for an op's own use.
  void* allocate(std::size_t bytes) const;
  /// Counters for `is_last_block`, which are 0 between this stream's kernels.
  unsigned* arrivals() const;
  static constexpr int arrival_counters = 1024;

  Gpu& gpu;
  Pool& pool;
  cudaStream_t stream;

 private:
  DeviceGuard guard_;
};

/// Device memory for the kernels that one op queues.
template <class T>
class Scratch : Immovable {
 public:
  Scratch(const Queue& queue, std::int64_t count)
      : queue_(queue), data_(queue.allocate(static_cast<std::size_t>(count) * sizeof(T))) {}
  ~Scratch() { queue_.gpu.allocator().release(queue_.pool, data_); }

  T* data() const { return static_cast<T*>(data_); }

 private:
  const Queue& queue_;
  void* data_;
};

}  // namespace cu
}  // namespace sheaf::detail
