#include "cuda/queue.h"

#include "core/backend/backend.h"
#include "core/fail.h"
#include "core/profiler/profile.h"

namespace sheaf::detail {
namespace {

/// Hands `pool`'s blocks to its outer pool, once the work that `last_user` holds is done.
void join(cu::Gpu& gpu, cu::Pool& pool, cudaStream_t last_user) noexcept {
  try {
    gpu.order(last_user, gpu, pool.outer->stream);
  } catch (const Error&) {
    // Only a lost device fails here. Nothing more will run on it, and the next op says so.
  }
  gpu.allocator().close(pool);
}

}  // namespace

StreamScope::StreamScope(cu::Gpu& gpu, cudaStream_t stream) : gpu_(gpu), outer_(stream_scope) {
  cu::Pool& outer = current_pool(gpu);
  gpu.order(outer.stream, gpu, stream);
  pool_ = gpu.allocator().open(outer, stream, false);
  stream_scope = this;
}

StreamScope::StreamScope(const cu::PrivatePool& capture)
    : gpu_(capture.gpu()), pool_(capture.pool().shared_from_this()), outer_(stream_scope) {
  stream_scope = this;
}

StreamScope::~StreamScope() {
  stream_scope = outer_;
  if (!pool_->is_private) join(gpu_, *pool_, pool_->stream);
}

cu::Pool& StreamScope::current_pool(cu::Gpu& gpu) {
  for (const StreamScope* scope = stream_scope; scope != nullptr; scope = scope->outer_) {
    if (&scope->gpu_ == &gpu) return *scope->pool_;
  }
  return gpu.allocator().own_pool();
}

cu::Pool& StreamScope::pool_for_work(cu::Gpu& gpu) {
  if (capture() != nullptr && &stream_scope->gpu_ != &gpu) {
    fail("CapturedStep: the function uses cuda:{}, which a graph on cuda:{} cannot replay; do that outside the capture",
         gpu.index(), stream_scope->gpu_.index());
  }
  return current_pool(gpu);
}

// No scope opens inside a capture, so only the innermost can be one.
cu::Pool* StreamScope::capture() {
  return stream_scope != nullptr && stream_scope->pool_->is_private ? stream_scope->pool_.get() : nullptr;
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
  if (is_observed()) count_allocation();
  return gpu.allocator().allocate(pool, bytes);
}

void Queue::synchronize(const char* op) const {
  refuse_capture(op);
  gpu.wait(op, stream);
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
