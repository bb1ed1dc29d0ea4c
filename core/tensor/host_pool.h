#pragma once

// The cache behind all host memory: elements of CPU tensors, and the bookkeeping of tensors and graphs.

#include <cstddef>
#include <vector>

#include "sheaf/runtime.h"

namespace sheaf::detail::host_pool {

/// Aligned to 64. Throws OutOfMemoryError.
void* allocate(std::size_t bytes);
/// `bytes` is the size that was asked for. Any thread may release a block.
void release(void* block, std::size_t bytes) noexcept;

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

template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(std::size_t count) { return static_cast<T*>(host_pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { host_pool::release(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const PoolAllocator&) const = default;
};

/// For short-lived lists on hot paths.
template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

}  // namespace sheaf::detail
