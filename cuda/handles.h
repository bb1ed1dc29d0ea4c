#pragma once

// Owners of CUDA's resources. Streams and events belong to the device that is current when they are made.

#include <cstddef>
#include <memory>

#include "cuda/check.h"

namespace sheaf::detail::cu {

/// Makes a device current, and then gives the thread back the one that it had.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check("cudaGetDevice", cudaGetDevice(&previous_));
    if (previous_ != device_) check("cudaSetDevice", cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) succeeded(cudaSetDevice(previous_));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_, previous_ = 0;
};

struct Destroy {
  void operator()(cudaStream_t stream) const { succeeded(cudaStreamDestroy(stream)); }
  void operator()(cudaEvent_t event) const { succeeded(cudaEventDestroy(event)); }
  void operator()(cudaGraph_t graph) const { succeeded(cudaGraphDestroy(graph)); }
  void operator()(cudaGraphExec_t graph) const { succeeded(cudaGraphExecDestroy(graph)); }
  void operator()(void* pinned) const { succeeded(cudaFreeHost(pinned)); }
};

using OwnedStream = std::unique_ptr<CUstream_st, Destroy>;
using OwnedEvent = std::unique_ptr<CUevent_st, Destroy>;
using OwnedGraph = std::unique_ptr<CUgraph_st, Destroy>;
using OwnedExecutable = std::unique_ptr<CUgraphExec_st, Destroy>;
using PinnedMemory = std::unique_ptr<void, Destroy>;

/// Non-blocking, so that a program's use of the default stream neither stalls it nor breaks a capture.
inline OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check("cudaStreamCreate", cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return OwnedStream(stream);
}

inline OwnedEvent make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check("cudaEventCreate", cudaEventCreateWithFlags(&event, flags));
  return OwnedEvent(event);
}

/// Host memory that kernels can reach too, at the same address.
inline PinnedMemory make_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  return PinnedMemory(memory);
}

}  // namespace sheaf::detail::cu
