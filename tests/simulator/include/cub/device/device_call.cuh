#pragma once

// What the stand-ins for CUB's device-wide algorithms share.

#include <cstdint>
#include <cstring>

#include "tests/simulator/machine.h"

namespace cub {

template <class A, class B>
void require_apart(const A* a, const B* b, std::int64_t count) {
  const void *a_end = a + count, *b_end = b + count;
  sheaf::simulator::require(a_end <= b || b_end <= a, "an output of CUB overlaps an input");
}

/// Answers a size query, or queues `work`, which then overwrites all the storage that was asked for.
template <class Work>
cudaError_t device_call(void* storage, std::size_t& bytes, std::int64_t count, cudaStream_t stream, Work work) {
  if (const cudaError_t pending = cudaGetLastError(); pending != cudaSuccess) return pending;
  const std::size_t needed = 767 + static_cast<std::size_t>(count);
  if (storage == nullptr) {
    bytes = needed;
    return cudaSuccess;
  }
  if (bytes < needed) return cudaErrorInvalidValue;
  return sheaf::simulator::launch_work(stream, [=] {
    std::memset(storage, 0xff, needed);
    work();
  });
}

}  // namespace cub
