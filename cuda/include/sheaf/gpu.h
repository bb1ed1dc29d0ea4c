#pragma once

// Streams, events and settings, for programs that use a GPU themselves. Needs no CUDA header.

#include <cstddef>
#include <memory>

#include "sheaf/device.h"

struct CUevent_st;
struct CUstream_st;

namespace sheaf::detail {
class StreamScope;
}

namespace sheaf::gpu {

/// The same type as `cudaStream_t`.
using Stream = CUstream_st*;

/// The stream on which this thread's ops on `device` run. A kernel launched there takes its place among them.
Stream current_stream(Device device);

/// While it lives, this thread's ops on `device` run on `stream`, which must be that device's and outlive the guard.
/// They follow the ops before the guard and precede those after it, and the host does not wait. Guards nest.
class [[nodiscard]] StreamGuard {
 public:
  StreamGuard(Device device, Stream stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  std::shared_ptr<detail::StreamScope> scope_;
};

/// A point in a stream's work, for which another stream or the host can wait. Copies are the same event.
class Event {
 public:
  /// Until it is recorded, it counts as reached.
  explicit Event(Device device);

  /// Moves the point to the end of what is queued so far: on this thread's stream, or on another of the same device.
  void record() const;
  void record(Stream stream) const;
  /// Makes later work wait for the point as it is now: this thread's ops on the device, or any stream's work. The host
  /// does not wait.
  void wait() const;
  void wait(Stream stream) const;

  /// Whether the point has been reached.
  bool query() const;
  /// Makes the host wait for it, and throws any fault that a kernel has met.
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<CUevent_st> event_;
};

/// Caps what sheaf's cache holds on `device`. An allocation beyond it throws OutOfMemoryError. `SIZE_MAX` lifts it.
void set_memory_limit(Device device, std::size_t bytes);

/// Lets f32 matrix products round their inputs to TF32's 10 bits, which is faster from sm_80 up. Off by default. It
/// holds for all threads and GPUs.
void set_allow_tf32(bool allow);
bool allow_tf32();

}  // namespace sheaf::gpu
