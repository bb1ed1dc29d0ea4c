#include "core/base/host_pool.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <mutex>

#include "core/base/sanitizer.h"
#include "sheaf/error.h"

// Small blocks come from a free list per thread, with no lock. What overflows it, and every large block, goes to one
// shared cache, which is also how blocks return from a thread that frees them to the thread that allocates.

namespace sheaf::detail::host_pool {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t largest_block = std::size_t{1} << 48;
constexpr std::size_t largest_thread_block = std::size_t{256} << 10;
constexpr std::size_t thread_bin_limit = std::size_t{512} << 10;
constexpr std::size_t shared_limit = std::size_t{1} << 30;

// Sizes step by 64 bytes up to 1 KiB, then four times per doubling, so at most a fifth of a large block is padding.
constexpr int size_class(std::size_t bytes) {
  if (bytes <= 1024) return bytes == 0 ? 0 : static_cast<int>((bytes - 1) / 64);
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 3;
  return 4 * shift + static_cast<int>((bytes - 1) >> shift) - 20;
}

constexpr std::size_t class_bytes(int index) {
  const auto i = static_cast<std::size_t>(index);
  return i < 16 ? 64 * (i + 1) : (i % 4 + 5) << (i / 4 + 4);
}

static_assert(class_bytes(size_class(1025)) == 1280 && class_bytes(size_class(4096)) == 4096);

/// Idle blocks of one size, linked through their first word.
struct Bin {
  void* head = nullptr;
  std::size_t bytes = 0;

  void push(void* block, std::size_t size) {
    unpoison(block, sizeof head);
    *static_cast<void**>(block) = head;
    poison(static_cast<char*>(block) + sizeof head, size - sizeof head);
    head = block;
    bytes += size;
  }

  void* pop(std::size_t size) {
    void* block = head;
    head = *static_cast<void**>(block);
    // After many blocks were freed at once they are cold, and the next pop would wait for this one. Prefetching null
    // would walk the page tables.
    __builtin_prefetch(head != nullptr ? head : block, 1);
    bytes -= size;
    return block;
  }
};

class SharedCache {
 public:
  void* take(int index) {
    const std::size_t size = class_bytes(index);
    {
      const std::lock_guard lock(mutex_);
      if (bins_[index].head != nullptr) {
        stats_.cached_bytes -= size;
        return bins_[index].pop(size);
      }
    }
    void* block = ask_system(size);
    if (block == nullptr) {
      clear();
      block = ask_system(size);
    }
    return block;
  }

  void give(void* block, int index) {
    const std::size_t size = class_bytes(index);
    const std::lock_guard lock(mutex_);
    // Starting afresh, rather than refusing the newcomer, lets a new working set displace an old one.
    if (size <= shared_limit && stats_.cached_bytes + size > shared_limit) clear_locked();
    if (size > shared_limit) return return_to_system(block, size);
    bins_[index].push(block, size);
    stats_.cached_bytes += size;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    clear_locked();
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  void* ask_system(std::size_t size) {
    const bool is_huge = size >= 2 * huge_page;
    void* block = nullptr;
    if (posix_memalign(&block, is_huge ? huge_page : alignment, size) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
    if (is_huge) madvise(block, size, MADV_HUGEPAGE);
#endif
    poison(block, size);
    const std::lock_guard lock(mutex_);
    stats_.reserved_bytes += size;
    ++stats_.system_allocations;
    return block;
  }

  void return_to_system(void* block, std::size_t size) {
    std::free(block);
    stats_.reserved_bytes -= size;
  }

  void clear_locked() {
    for (int index = 0; index < classes; ++index) {
      const std::size_t size = class_bytes(index);
      while (bins_[index].head != nullptr) return_to_system(bins_[index].pop(size), size);
    }
    stats_.cached_bytes = 0;
  }

  static constexpr int classes = size_class(largest_block) + 1;
  std::mutex mutex_;
  Bin bins_[classes];
  MemoryStats stats_;
};

// Constant-initialised and never destroyed, so that static tensors can use it at any time.
union Immortal {
  constexpr Immortal() : cache() {}
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would be deleted where a mutex has a destructor.
  SharedCache cache;
};
constinit Immortal shared;

// A forked child would otherwise inherit the lock from a thread that it does not have.
void unlock_shared() { shared.cache.mutex().unlock(); }
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { shared.cache.mutex().lock(); }, unlock_shared, unlock_shared);

constexpr int thread_classes = size_class(largest_thread_block) + 1;

// Trivially destructible, so that using it needs no guard. `bin_limit` is 0 until the flush at exit is arranged, and
// again after it.
struct ThreadCache {
  Bin bins[thread_classes];
  std::size_t bin_limit = 0;
  bool has_exited = false;

  void flush() {
    for (int index = 0; index < thread_classes; ++index) {
      while (bins[index].head != nullptr) shared.cache.give(bins[index].pop(class_bytes(index)), index);
    }
  }
};
constinit thread_local ThreadCache local;

struct FlushAtThreadExit {
  FlushAtThreadExit() { local.bin_limit = thread_bin_limit; }
  ~FlushAtThreadExit() {
    local.bin_limit = 0;
    local.has_exited = true;
    local.flush();
  }
};

[[gnu::noinline]] void* allocate_shared(std::size_t bytes) {
  void* block = bytes <= largest_block ? shared.cache.take(size_class(bytes)) : nullptr;
  if (block == nullptr) throw OutOfMemoryError(fmt::format("cpu: out of memory while allocating {} bytes", bytes));
  return block;
}

[[gnu::noinline]] void release_shared(void* block, int index) {
  if (!local.has_exited) {
    thread_local const FlushAtThreadExit flush_at_exit;
  }
  shared.cache.give(block, index);
}

}  // namespace

void* allocate(std::size_t bytes) {
  const int index = size_class(bytes);
  const bool is_cached = index < thread_classes && local.bins[index].head != nullptr;
  void* block = is_cached ? local.bins[index].pop(class_bytes(index)) : allocate_shared(bytes);
  unpoison(block, bytes);
  return block;
}

void release(void* block, std::size_t bytes) noexcept {
  const int index = size_class(bytes);
  if (index >= thread_classes || local.bins[index].bytes >= local.bin_limit) return release_shared(block, index);
  local.bins[index].push(block, class_bytes(index));
}

MemoryStats stats() {
  MemoryStats stats = shared.cache.stats();
  for (const Bin& bin : local.bins) stats.cached_bytes += bin.bytes;
  return stats;
}

void empty() {
  local.flush();
  shared.cache.clear();
}

}  // namespace sheaf::detail::host_pool
