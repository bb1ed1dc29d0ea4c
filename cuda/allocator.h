#pragma once

// One GPU's memory cache. cudaMalloc and cudaFree are slow and may wait for the device, so a steady step calls neither.
//
// A block is released while queued work may still use it. Later work on the same stream can have it at once, and so
// each stream has its own pool.
//
// compute-sanitizer knows only cudaMalloc's bounds and first writes. So with SHEAF_GPU_CACHE=off, each block has its
// exact size and serves once.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cuda/handles.h"
#include "sheaf/runtime.h"

namespace sheaf::detail::cu {

class Gpu;
struct Pool;

/// Eight capacities to each doubling: sizes that differ a little share blocks, and a large one wastes under an eighth.
std::size_t capacity_for(std::size_t bytes);

struct Block {
  void* data;
  std::size_t capacity;
  std::shared_ptr<Pool> home;
};

struct Pool : std::enable_shared_from_this<Pool> {
  cudaStream_t stream = nullptr;
  /// A captured graph holds addresses, so a private pool neither borrows blocks nor gives any up until it closes.
  bool is_private = false;
  bool is_closed = false;
  /// Lends to this pool, and inherits from it. Null for the pool of the device's own stream.
  std::shared_ptr<Pool> outer;
  /// By capacity.
  std::unordered_map<std::size_t, std::vector<Block*>> idle;
  /// Other pools' blocks that were released during a capture.
  std::vector<Block*> frozen;
  /// Each gives back a user's memory that was released during a capture.
  std::vector<std::function<void()>> loans;
  /// cuBLAS's scratch memory on this stream, from its first product until the pool closes.
  void* workspace = nullptr;
  /// Likewise, the counters of `Queue::arrivals`.
  void* arrivals = nullptr;
  std::mutex arrivals_mutex;
};

/// `current` is always the pool of the calling thread's stream.
class Allocator {
 public:
  /// The cache may always hold this much. Beyond that, it is emptied before it grows past twice the peak use.
  static constexpr std::size_t idle_allowance = std::size_t{64} << 20;

  Allocator(Gpu& gpu, cudaStream_t own_stream);

  Pool& own_pool() const { return *own_; }
  std::shared_ptr<Pool> open(Pool& outer, cudaStream_t stream, bool is_private);
  /// The caller has made the outer pool's stream wait for all work on this pool's blocks.
  void close(Pool& pool) noexcept;

  /// Aligned to 256.
  void* allocate(Pool& current, std::size_t bytes);
  void release(Pool& current, void* data) noexcept;

  MemoryStats stats();
  /// Gives every idle block outside private pools back to the driver.
  void empty();
  /// The most that the cache may hold, in use or idle. Throws if more than that is in use.
  void set_limit(std::size_t bytes);

 private:
  /// A block that was released on a stream other than its own, and the point at which that stream is done with it.
  struct Straggler {
    Block* block;
    OwnedEvent done;
  };

  Block* reuse(Pool& current, std::size_t capacity);
  Block& grow(Pool& current, std::size_t capacity);
  void take_back(Pool& current, Block& block) noexcept;
  void discard(Pool& current, Block& block) noexcept;
  void shelve(Block& block, cudaStream_t stream) const;
  void collect_stragglers();
  std::size_t idle_bytes() const;
  void free_idle();

  Gpu& gpu_;
  bool is_caching_;
  std::shared_ptr<Pool> own_;
  std::mutex mutex_;
  std::vector<Pool*> open_;
  std::unordered_map<void*, Block> blocks_;
  std::vector<Straggler> stragglers_;
  std::size_t reserved_ = 0, in_use_ = 0, peak_use_ = 0, limit_ = SIZE_MAX;
  std::uint64_t driver_allocations_ = 0;
};

}  // namespace sheaf::detail::cu
