#pragma once

#include "cuda/fault.h"
#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {

/// Records a position that is out of range, unless an earlier one is still waiting to be thrown.
__device__ inline void report_fault(Fault* fault, const char* op, std::int64_t position, std::int64_t size,
                                    const char* message = nullptr, std::int64_t note = 0) {
  if (atomicCAS(&fault->claimed, 0U, 1U) != 0) return;
  fault->position = position;
  fault->size = size;
  fault->message = message;
  fault->note = note;
  __threadfence_system();
  fault->op = op;
}

}  // namespace sheaf::detail::cu
