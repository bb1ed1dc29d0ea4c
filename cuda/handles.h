#pragma once

// Owners of CUDA's resources. Streams and events belong to the device that is current when they are made.

#include <cstddef>
#include <memory>

#include "core/base/immovable.h"
#include "cuda/check.h"
#include "cuda/contexts.h"

namespace sheaf::detail::cu {

/// Makes a device current, and then gives the thread back the one that it had, unless that would make a context there.
class DeviceGuard : Immovable {
 public:
  explicit DeviceGuard(int device) {
    check("cudaGetDevice", cudaGetDevice(&previous_));
    if (previous_ == device) return;
    goes_back_ = has_context(previous_);
    check("cudaSetDevice", cudaSetDevice(device));
  }
  ~DeviceGuard() {
    if (goes_back_) succeeded(cudaSetDevice(previous_));
  }

 private:
  int previous_ = 0;
  bool goes_back_ = false;
};

struct Destroy {
  void operator()(cudaStream_t stream) const { call(cudaStreamDestroy, stream); }
  void operator()(cudaEvent_t event) const { call(cudaEventDestroy, event); }
  void operator()(cudaGraph_t graph) const { call(cudaGraphDestroy, graph); }
  void operator()(cudaGraphExec_t graph) const { call(cudaGraphExecDestroy, graph); }
  void operator()(void* pinned) const { call(cudaFreeHost, pinned); }

  template <class Resource>
  static void call(cudaError_t (*destroy)(Resource), Resource resource) {
    prefer_existing_context();
    succeeded(destroy(resource));
  }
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
  prefer_existing_context();
  void* memory = nullptr;
  check("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  return PinnedMemory(memory);
}

}  // namespace sheaf::detail::cu
