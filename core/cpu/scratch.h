#pragma once

#include <cstdint>

#include "core/base/immovable.h"
#include "sheaf/pool_allocator.h"

namespace sheaf::detail::cpu {

/// Uninitialised working space.
template <class T>
struct Scratch : Immovable {
  explicit Scratch(std::int64_t size)
      : count(static_cast<std::size_t>(size)), data(PoolAllocator<T>().allocate(count)) {}
  ~Scratch() { PoolAllocator<T>().deallocate(data, count); }

  std::size_t count;
  T* data;
};

}  // namespace sheaf::detail::cpu
