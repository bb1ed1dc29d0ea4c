#pragma once

#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {

/// Every thread of `blocks` blocks calls this once, and it is true in the block that does so last. That block may then
/// read what the others have written, and change what they have read, which saves a second launch. `arrivals` is 0
/// before and after.
__device__ inline bool is_last_block(void* arrivals, unsigned blocks) {
  struct Verdict {
    bool is_last;
  };
  auto& verdict = block_shared<Verdict>();
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    // This wraps to 0 at the last arrival.
    verdict.is_last = atomicInc(static_cast<unsigned*>(arrivals), blocks - 1) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return verdict.is_last;
}

}  // namespace sheaf::detail::cu
