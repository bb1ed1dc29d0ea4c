#pragma once

// Streams, for programs that launch kernels of their own. Needs no CUDA header.

#include <memory>

#include "sheaf/device.h"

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

}  // namespace sheaf::gpu
