// Takes the place of this folder in a build without the CUDA Toolkit.

#include <atomic>

#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "sheaf/gpu.h"

namespace sheaf {

namespace {

[[noreturn]] void refuse() {
  detail::fail(
      "cuda: this sheaf was built without CUDA; install the CUDA Toolkit (12 or 13), put nvcc on PATH and rebuild");
}

// A permission, which a program may give before it knows what it runs on.
constinit std::atomic<bool> tf32_setting = false;

}  // namespace

namespace detail {

#define SHEAF_REFUSE(Kind) \
  void cu::run(const Kind& /*job*/) { refuse(); }
SHEAF_JOBS(SHEAF_REFUSE)

bool is_tf32_allowed() { return false; }
void* allocate_on_gpu(Device /*device*/, std::size_t /*bytes*/) { refuse(); }
void release_on_gpu(Device /*device*/, void* /*data*/) noexcept {}
MemoryStats gpu_memory_stats(Device /*device*/) { refuse(); }
void empty_gpu_cache(Device /*device*/) { refuse(); }
void require_on_gpu(const char* /*op*/, const void* /*data*/, Device /*device*/) { refuse(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps its argument.
void after_queued_work(Device /*device*/, std::function<void()> release) noexcept { release(); }
std::shared_ptr<void> allocate_pinned(std::size_t /*bytes*/) { refuse(); }
bool is_pinned_memory(const void* /*data*/) { return false; }
std::unique_ptr<Graph> capture_graph(Device /*device*/, const std::function<void()>& /*work*/) { refuse(); }
std::unique_ptr<Graph> build_graph(Device /*device*/, std::span<const GraphNode> /*nodes*/,
                                   const std::function<void(std::size_t)>& /*queue*/) {
  refuse();
}
void prepare_on_gpu(const Gemm& /*job*/) { refuse(); }
std::unique_ptr<Stamp> stamp_gpu(Device /*device*/) { refuse(); }

}  // namespace detail

namespace gpu {

int device_count() { return 0; }
Stream current_stream(Device /*device*/) { refuse(); }
StreamGuard::StreamGuard(Device /*device*/, Stream /*stream*/) { refuse(); }
StreamGuard::~StreamGuard() = default;
void set_memory_limit(Device /*device*/, std::size_t /*bytes*/) { refuse(); }
void set_allow_tf32(bool allow) { tf32_setting = allow; }
bool allow_tf32() { return tf32_setting; }

// No Event comes to exist, so none of its methods is ever called.
Event::Event(Device device) : device_(device) { refuse(); }
void Event::record() const {}
void Event::record(Stream /*stream*/) const {}
void Event::wait() const {}
void Event::wait(Stream /*stream*/) const {}
bool Event::query() const { return true; }
void Event::synchronize() const {}

}  // namespace gpu
}  // namespace sheaf
