#pragma once

#include <cstddef>
#include <cstdint>

#include "sheaf/device.h"

namespace sheaf {

namespace gpu {
/// The number of usable GPUs: 0 with no driver, or in a build without CUDA.
int device_count();
bool is_available();
}  // namespace gpu

/// Waits for the work queued on `device`, and throws any fault that a kernel met, such as a bad index.
void synchronize(Device device);

/// Sets the threads that one large CPU op may use. DataParallel divides them among its replicas. The default is
/// OpenMP's; your own OpenMP setting is left alone.
void set_num_threads(int threads);
int get_num_threads();

/// The instruction set that the CPU kernels chose at run time, such as "AVX2".
const char* cpu_capability();

/// The state of a device's memory cache. All `cpu:N` share one.
struct MemoryStats {
  /// Held from the system or the driver, whether in use or cached.
  std::size_t reserved_bytes = 0;
  /// The idle part of that, which `empty_cache` gives back.
  std::size_t cached_bytes = 0;
  /// How often the cache has had to ask for more. A steady training step leaves it unchanged.
  std::uint64_t system_allocations = 0;
};

MemoryStats memory_stats(Device device);
void empty_cache(Device device);

}  // namespace sheaf
