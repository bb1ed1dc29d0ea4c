#pragma once

// The cache behind all host memory: elements of CPU tensors, and the bookkeeping of tensors and graphs.

#include <cstddef>

#include "sheaf/pool_allocator.h"
#include "sheaf/runtime.h"

namespace sheaf::detail::host_pool {

/// These two cover the shared cache and the calling thread's.
MemoryStats stats();
void empty();

}  // namespace sheaf::detail::host_pool

namespace sheaf::detail {

/// A base class that makes `new` and `delete` use the pool.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized form below is its match.
  static void* operator new(std::size_t bytes) { return host_pool::allocate(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { host_pool::release(block, bytes); }
};

}  // namespace sheaf::detail
