#include "core/cpu/cpu_backend.h"

#include <cstring>

#include "core/tensor/host_pool.h"

namespace sheaf::detail {

Backend& cpu_backend() {
  static constinit cpu::CpuBackend instance;
  return instance;
}

namespace cpu {

void* CpuBackend::allocate(Device /*device*/, std::size_t bytes) { return host_pool::allocate(bytes); }

void CpuBackend::release(Device /*device*/, void* data, std::size_t bytes) noexcept { host_pool::release(data, bytes); }

MemoryStats CpuBackend::memory_stats(Device /*device*/) { return host_pool::stats(); }

void CpuBackend::empty_cache(Device /*device*/) { host_pool::empty(); }

void CpuBackend::synchronize(Device /*device*/) {}

void CpuBackend::transfer(void* to, Device /*to_device*/, const void* from, Device /*from_device*/, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

}  // namespace cpu
}  // namespace sheaf::detail
