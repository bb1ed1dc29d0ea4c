#pragma once

// The namespace is `cu` because `cuda` would hide CUB's `::cuda`, and `gpu` the public `sheaf::gpu`.

#include <cuda_runtime_api.h>

#include "sheaf/error.h"

namespace sheaf::detail::cu {

/// Throws an Error, or an OutOfMemoryError, that names `op` and the current device.
[[noreturn]] void throw_status(const char* op, cudaError_t status);

inline void check(const char* op, cudaError_t status) {
  if (status != cudaSuccess) throw_status(op, status);
}

/// For a failure that the caller handles: clears it, so that no later call reports it as its own.
inline bool succeeded(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

/// For code that cannot throw. Only a lost device fails there: nothing more will run on it, and the next op says so.
bool unless_lost(const auto& work) noexcept {
  try {
    return work(), true;
  } catch (const Error&) {
    return false;
  }
}

/// Whether the result of a query says that the work is done.
inline bool is_finished(const char* op, cudaError_t status) {
  if (status != cudaErrorNotReady) check(op, status);
  return status == cudaSuccess;
}

}  // namespace sheaf::detail::cu
