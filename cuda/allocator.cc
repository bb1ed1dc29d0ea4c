#include "cuda/allocator.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "core/base/context.h"
#include "core/base/fail.h"
#include "cuda/annotations.h"
#include "cuda/gpu_state.h"

namespace sheaf::detail::cu {
namespace {

Pool& open_home(Block& block) {
  while (block.home->is_closed) block.home = block.home->outer;
  return *block.home;
}

/// Null when the device is full. A capture forbids cudaMalloc unless the thread declares that it is safe, as it is
/// here, where the memory outlives the graph.
void* driver_allocate(std::size_t bytes) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check("allocate", cudaThreadExchangeStreamCaptureMode(&mode));
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  check("allocate", cudaThreadExchangeStreamCaptureMode(&mode));
  if (status != cudaErrorMemoryAllocation) check("allocate", status);
  return succeeded(status) ? data : nullptr;
}

bool is_cache_wanted() {
  const char* text = std::getenv("SHEAF_GPU_CACHE");
  const std::string_view setting = text != nullptr && *text != '\0' ? text : "on";
  if (setting != "on" && setting != "off") fail("cuda: SHEAF_GPU_CACHE is on or off, got \"{}\"", setting);
  return setting == "on";
}

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

std::size_t capacity_for(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 512);
  return std::max(bytes, (bytes + step - 1) / step * step);  // The sum wraps for an absurd size.
}

Allocator::Allocator(Gpu& gpu, cudaStream_t own_stream)
    : gpu_(gpu), is_caching_(is_cache_wanted()), own_(std::make_shared<Pool>()), open_{own_.get()} {
  own_->stream = own_stream;
}

std::shared_ptr<Pool> Allocator::open(Pool& outer, cudaStream_t stream, bool is_private) {
  auto pool = std::make_shared<Pool>();
  pool->stream = stream;
  pool->is_private = is_private;
  pool->outer = outer.shared_from_this();
  const std::lock_guard lock(mutex_);
  open_.push_back(pool.get());
  return pool;
}

void Allocator::close(Pool& pool) noexcept {
  const std::lock_guard lock(mutex_);
  pool.is_closed = true;
  std::erase(open_, &pool);
  for (const auto& [capacity, blocks] : std::exchange(pool.idle, {})) {
    for (Block* block : blocks) open_home(*block).idle[capacity].push_back(block);
  }
  for (void* own : {pool.workspace, pool.arrivals}) {
    if (own != nullptr) pool.frozen.push_back(&blocks_.at(own));
  }
  for (Block* block : std::exchange(pool.frozen, {})) take_back(*pool.outer, *block);
}

void* Allocator::allocate(Pool& current, std::size_t bytes) {
  const std::size_t capacity = is_caching_ ? capacity_for(bytes) : std::max<std::size_t>(bytes, 1);
  const std::lock_guard lock(mutex_);
  Block* block = is_caching_ ? reuse(current, capacity) : nullptr;
  if (block == nullptr && is_caching_ && !current.is_private && !stragglers_.empty()) {
    const DeviceGuard guard(gpu_.index());
    collect_stragglers();
    block = reuse(current, capacity);
  }
  if (block == nullptr) block = &grow(current, capacity);
  in_use_ += capacity;
  peak_use_ = std::max(peak_use_, in_use_);
  annotate_block(gpu_.index(), current.stream, block->data, bytes, capacity);
  return block->data;
}

void Allocator::release(Pool& current, void* data) noexcept {
  const std::lock_guard lock(mutex_);
  Block& block = blocks_.at(data);
  if (is_caching_ || is_capturing() || open_home(block).is_private) return take_back(current, block);
  discard(current, block);
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return {reserved_, idle_bytes(), driver_allocations_};
}

void Allocator::empty() {
  const DeviceGuard guard(gpu_.index());
  const std::lock_guard lock(mutex_);
  free_idle();
  peak_use_ = in_use_;
}

void Allocator::set_limit(std::size_t bytes) {
  const DeviceGuard guard(gpu_.index());
  const std::lock_guard lock(mutex_);
  if (reserved_ > bytes) free_idle();
  if (reserved_ > bytes) {
    fail("set_memory_limit: {:.1f} MiB of cuda:{} are in use, which is over the limit of {:.1f} MiB; set it earlier",
         mebibytes(reserved_), gpu_.index(), mebibytes(bytes));
  }
  limit_ = bytes;
}

Block* Allocator::reuse(Pool& current, std::size_t capacity) {
  for (Pool* lender = &current; lender != nullptr; lender = lender->is_private ? nullptr : lender->outer.get()) {
    const auto found = lender->idle.find(capacity);
    if (found == lender->idle.end() || found->second.empty()) continue;
    Block* block = found->second.back();
    if (lender != &current) {
      gpu_.order(lender->stream, gpu_, current.stream);
      block->home = current.shared_from_this();
    }
    found->second.pop_back();
    return block;
  }
  return nullptr;
}

Block& Allocator::grow(Pool& current, std::size_t capacity) {
  const DeviceGuard guard(gpu_.index());
  // Freeing waits for streams, which a capture must not do.
  const bool may_free = !current.is_private;
  if (may_free && idle_bytes() > (is_caching_ ? std::max(idle_allowance, 2 * peak_use_) : 0)) free_idle();
  const auto is_allowed = [&] { return capacity <= limit_ - reserved_; };
  void* data = is_allowed() ? driver_allocate(capacity) : nullptr;
  if (data == nullptr && may_free) {
    free_idle();
    data = is_allowed() ? driver_allocate(capacity) : nullptr;
  }
  if (data == nullptr) {
    throw OutOfMemoryError(fmt::format(
        "allocate: cuda:{} is out of memory: {:.1f} MiB were asked for, and sheaf holds {:.1f} MiB{}; free "
        "some tensors or use a smaller batch",
        gpu_.index(), mebibytes(capacity), mebibytes(reserved_),
        is_allowed() ? "" : fmt::format(" of the {:.1f} MiB that set_memory_limit allows", mebibytes(limit_))));
  }
  reserved_ += capacity;
  ++driver_allocations_;
  return blocks_[data] = {data, capacity, current.shared_from_this()};
}

void Allocator::take_back(Pool& current, Block& block) noexcept {
  const Pool& home = open_home(block);
  if (current.is_private && &home != &current) return current.frozen.push_back(&block);
  in_use_ -= block.capacity;
  if (home.is_private || home.stream == current.stream) return shelve(block, current.stream);
  const bool is_queued = unless_lost([&] {
    const DeviceGuard guard(gpu_.index());
    OwnedEvent done = make_event();
    check("release", cudaEventRecord(done.get(), current.stream));
    stragglers_.push_back({&block, std::move(done)});
  });
  if (!is_queued) shelve(block, current.stream);
}

// Not through `Gpu::wait`, which would hand a failed collective's one error to a caller that cannot throw it.
void Allocator::discard(Pool& current, Block& block) noexcept {
  unless_lost([&] {
    const DeviceGuard guard(gpu_.index());
    for (const Pool* user : {&current, &open_home(block)}) check("release", cudaStreamSynchronize(user->stream));
    check("release", cudaFree(block.data));
  });
  in_use_ -= block.capacity;
  reserved_ -= block.capacity;
  blocks_.erase(blocks_.find(block.data));
}

void Allocator::shelve(Block& block, cudaStream_t stream) const {
  annotate_block(gpu_.index(), stream, block.data, 0, block.capacity);
  open_home(block).idle[block.capacity].push_back(&block);
}

void Allocator::collect_stragglers() {
  std::erase_if(stragglers_, [&](const Straggler& straggler) {
    if (!succeeded(cudaEventQuery(straggler.done.get()))) return false;
    shelve(*straggler.block, open_home(*straggler.block).stream);
    return true;
  });
}

std::size_t Allocator::idle_bytes() const {
  std::size_t total = 0;
  for (const Straggler& straggler : stragglers_) total += straggler.block->capacity;
  for (const Pool* pool : open_) {
    for (const auto& [capacity, blocks] : pool->idle) total += pool->is_private ? 0 : capacity * blocks.size();
  }
  return total;
}

void Allocator::free_idle() {
  for (const Straggler& straggler : stragglers_) gpu_.wait("empty_cache", straggler.done.get());
  collect_stragglers();
  for (Pool* pool : open_) {
    if (pool->is_private || pool->idle.empty()) continue;
    // cudaFree may wait for the device, but does not promise to.
    gpu_.wait("empty_cache", pool->stream);
    for (auto& [capacity, blocks] : pool->idle) {
      for (; !blocks.empty(); blocks.pop_back()) {
        void* data = blocks.back()->data;
        check("empty_cache", cudaFree(data));
        blocks_.erase(data);
        reserved_ -= capacity;
      }
    }
    pool->idle.clear();
  }
}

}  // namespace sheaf::detail::cu
