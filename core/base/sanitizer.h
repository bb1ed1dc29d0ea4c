#pragma once

// Lets AddressSanitizer see through our caches: memory that is cached, or padding, counts as out of bounds.

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace sheaf::detail {

#if defined(__SANITIZE_ADDRESS__)
inline void poison(const void* memory, std::size_t bytes) { __asan_poison_memory_region(memory, bytes); }
inline void unpoison(const void* memory, std::size_t bytes) { __asan_unpoison_memory_region(memory, bytes); }
#else
inline void poison(const void* /*memory*/, std::size_t /*bytes*/) {}
inline void unpoison(const void* /*memory*/, std::size_t /*bytes*/) {}
#endif

}  // namespace sheaf::detail
