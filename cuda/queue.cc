#include "cuda/queue.h"

#include "core/base/context.h"
#include "core/base/fail.h"

namespace sheaf::detail {
namespace {

/// Hands `pool`'s blocks to its outer pool, once the work that `last_user` holds is done.
void join(cu::Gpu& gpu, cu::Pool& pool, cudaStream_t last_user) noexcept {
  cu::unless_lost([&] { gpu.order(last_user, gpu, pool.outer->stream); });
  gpu.allocator().close(pool);
}

}  // namespace

StreamScope::StreamScope(cu::Gpu& gpu, cudaStream_t stream) : gpu_(gpu), outer_(thread_context.streams) {
  cu::Pool& outer = current_pool(gpu);
  gpu.order(outer.stream, gpu, stream);
  pool_ = gpu.allocator().open(outer, stream, false);
  thread_context.streams = this;
}

StreamScope::StreamScope(const cu::PrivatePool& capture)
    : gpu_(capture.gpu()), pool_(capture.pool().shared_from_this()), outer_(thread_context.streams) {
  thread_context.streams = this;
}

StreamScope::~StreamScope() {
  thread_context.streams = outer_;
  if (!pool_->is_private) join(gpu_, *pool_, pool_->stream);
}

cu::Pool& StreamScope::current_pool(cu::Gpu& gpu) {
  for (const StreamScope* scope = thread_context.streams; scope != nullptr; scope = scope->outer_) {
    if (&scope->gpu_ == &gpu) return *scope->pool_;
  }
  return gpu.allocator().own_pool();
}

cu::Pool& StreamScope::pool_for_work(cu::Gpu& gpu) {
  if (capture() != nullptr && &thread_context.streams->gpu_ != &gpu) {
    fail("CapturedStep: the function uses cuda:{}, which a graph on cuda:{} cannot replay; do that outside the capture",
         gpu.index(), thread_context.streams->gpu_.index());
  }
  return current_pool(gpu);
}

// No other kind of scope opens inside a capture, so the innermost tells.
cu::Pool* StreamScope::capture() {
  const StreamScope* scope = thread_context.streams;
  return scope != nullptr && scope->pool_->is_private ? scope->pool_.get() : nullptr;
}

namespace cu {

PrivatePool::PrivatePool(Device device) : gpu_(Gpu::of(device)) {
  const DeviceGuard guard(device.index());
  stream_ = make_stream();
  pool_ = gpu_.allocator().open(gpu_.allocator().own_pool(), stream_.get(), true);
}

PrivatePool::~PrivatePool() {
  join(gpu_, *pool_, StreamScope::current_pool(gpu_).stream);
  for (const auto& give_back : std::exchange(pool_->loans, {})) give_back();
}

void* Queue::allocate(std::size_t bytes) const {
  notify(&Observer::on_allocation);
  return gpu.allocator().allocate(pool, bytes);
}

unsigned* Queue::arrivals() const {
  const std::lock_guard lock(pool.arrivals_mutex);
  if (pool.arrivals == nullptr) {
    constexpr std::size_t bytes = arrival_counters * sizeof(unsigned);
    void* counters = gpu.allocator().allocate(pool, bytes);
    check("cudaMemsetAsync", cudaMemsetAsync(counters, 0, bytes, stream));
    pool.arrivals = counters;
  }
  return static_cast<unsigned*>(pool.arrivals);
}

void Queue::synchronize(const char* op) const {
  refuse_capture(op);
  gpu.wait(op, stream);
  gpu.after_wait();
}

void Queue::download(void* to, const void* from, std::size_t bytes) const {
  constexpr const char* op = "copy to the host";
  refuse_capture(op);
  // A copy to pageable memory may block, where no one could see a failed collective. It would also be left to land
  // in memory that the caller has freed, if the wait for it threw.
  if (gpu.check_watched()) synchronize(op);
  check(op, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream));
  check(op, cudaStreamSynchronize(stream));
  gpu.after_wait();
}

void Queue::refuse_capture(const char* op) const {
  if (pool.is_private)
    fail(
        "{}: a graph on cuda:{} cannot replay this; do it outside the capture, and pass values in and out through the "
        "TensorDict",
        op, gpu.index());
}

}  // namespace cu
}  // namespace sheaf::detail
