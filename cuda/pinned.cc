#include "cuda/pinned.h"

#include <map>
#include <vector>

#include "core/base/context.h"
#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail {
namespace cu {
namespace {

/// Pinning is slow, and unpinning waits for every GPU. A block comes back only when no copy uses it.
class PinnedCache {
 public:
  static PinnedCache& instance() {
    static auto& cache = *new PinnedCache;  // Never destroyed, since CUDA may be gone by then.
    return cache;
  }

  std::shared_ptr<void> allocate(std::size_t bytes) {
    const std::size_t capacity = capacity_for(std::max<std::size_t>(bytes, 1));
    PinnedMemory block = reuse(capacity);
    if (!block) block = make_pinned(capacity);
    return {block.release(), [this, capacity](void* data) { take_back(PinnedMemory(data), capacity); }};
  }

  void empty() {
    const std::lock_guard lock(mutex_);
    idle_.clear();
    idle_bytes_ = 0;
  }

 private:
  PinnedMemory reuse(std::size_t capacity) {
    const std::lock_guard lock(mutex_);
    const auto found = idle_.find(capacity);
    if (found == idle_.end()) return nullptr;
    idle_bytes_ -= capacity;
    return std::move(idle_.extract(found).mapped());
  }

  void take_back(PinnedMemory block, std::size_t capacity) {
    const std::lock_guard lock(mutex_);
    // A capture forbids freeing.
    if (idle_bytes_ + capacity > most_idle_bytes && !is_capturing()) return;
    idle_bytes_ += capacity;
    idle_.emplace(capacity, std::move(block));
  }

  static constexpr std::size_t most_idle_bytes = std::size_t{256} << 20;
  std::mutex mutex_;
  std::multimap<std::size_t, PinnedMemory> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace

void PendingCopies::add(cudaStream_t stream, std::shared_ptr<void> pinned) {
  OwnedEvent done = make_event();
  check("copy_", cudaEventRecord(done.get(), stream));
  const std::lock_guard lock(mutex_);
  copies_.push_back({std::move(done), std::move(pinned)});
}

void PendingCopies::collect() {
  // These end after the lock does, since they may call a user's deleter.
  std::vector<Copy> finished;
  const std::lock_guard lock(mutex_);
  for (; !copies_.empty() && succeeded(cudaEventQuery(copies_.front().done.get())); copies_.pop_front())
    finished.push_back(std::move(copies_.front()));
}

void empty_pinned_cache() { PinnedCache::instance().empty(); }

}  // namespace cu

std::shared_ptr<void> allocate_pinned(std::size_t bytes) {
  if (gpu::device_count() == 0) cu::Gpu::of(Device::cuda(0));  // Throws, and says why there is none.
  if (is_capturing()) fail("pin_memory: a graph cannot replay this; do it outside the capture");
  return cu::PinnedCache::instance().allocate(bytes);
}

bool is_pinned_memory(const void* data) {
  if (gpu::device_count() == 0) return false;
  cu::prefer_existing_context();
  cudaPointerAttributes found{};
  return cu::succeeded(cudaPointerGetAttributes(&found, data)) && found.type == cudaMemoryTypeHost;
}

}  // namespace sheaf::detail
