#pragma once

// Internal, but the public containers are built on it.

#include <cstddef>
#include <vector>

namespace sheaf::detail {

namespace host_pool {
/// Aligned to 64. Throws OutOfMemoryError.
void* allocate(std::size_t bytes);
/// `bytes` is the size that was asked for. Any thread may release a block.
void release(void* block, std::size_t bytes) noexcept;
}  // namespace host_pool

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

/// For short-lived lists on hot paths: it takes its memory from sheaf's cache, and not from the heap.
template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

}  // namespace sheaf::detail
