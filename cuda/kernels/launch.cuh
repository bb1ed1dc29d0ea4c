#pragma once

// Launching, and shared memory: the two things that nvcc and the simulator spell differently.

#ifdef SHEAF_SIMULATED
#include "tests/simulator/device_code.h"
#endif

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "core/base/context.h"
#include "core/kernels/portable.h"
#include "cuda/queue.h"

namespace sheaf::detail::cu {

inline constexpr int warp_threads = 32, block_threads = 256;

struct Grid {
  std::int64_t blocks;
  int threads = block_threads;
  /// For the profiler: the kernel moves 128 bits at a time.
  bool is_packed = false;
};

SHEAF_INLINE std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// A thread for each of `count` items, as far as `most_blocks` allows.
inline Grid grid_for(const Queue& queue, std::int64_t count) {
  if (count < block_threads) return {1, static_cast<int>(ceil_div(count, warp_threads) * warp_threads)};
  return {std::min(ceil_div(count, block_threads), queue.gpu.most_blocks())};
}

inline Grid grid_for_packs(const Queue& queue, std::int64_t packs) {
  Grid grid = grid_for(queue, packs);
  grid.is_packed = true;
  return grid;
}

// For `for (i = first_item(); i < count; i += item_step())`. The built-in indices are 32 bits wide. A short
// loop wants `#pragma unroll 1`, or each thread divides in 64 bits to count its rounds.
__device__ inline std::int64_t first_item() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline std::int64_t item_step() { return std::int64_t{gridDim.x} * blockDim.x; }

#ifdef SHEAF_SIMULATED
using simulator::block_shared, simulator::launch_kernel;
#else
/// The block's one `T` in shared memory, uninitialised.
template <class T>
__device__ T& block_shared() {
  alignas(T) __shared__ unsigned char storage[sizeof(T)];
  return *reinterpret_cast<T*>(storage);
}

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
                          const Arguments&... arguments) {
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}
#endif

/// `op` names the launch in an error.
template <class... Parameters, class... Arguments>
void launch(const char* op, const Queue& queue, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(static_cast<unsigned>(grid.threads));
  config.stream = queue.stream;
  check(op, launch_kernel(config, kernel, arguments...));
  notify(&Observer::on_launch, op, grid.is_packed);
}

}  // namespace sheaf::detail::cu
