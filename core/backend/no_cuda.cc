// Takes the place of `cuda/` in a build without the CUDA Toolkit.

#include "core/backend/backend.h"
#include "core/backend/gpu_services.h"
#include "core/fail.h"

namespace sheaf {

int gpu::device_count() { return 0; }

namespace detail {
namespace {

[[noreturn]] void refuse() {
  fail("cuda: this sheaf was built without CUDA; install the CUDA Toolkit (12 or 13), put nvcc on PATH and rebuild");
}

}  // namespace

Backend& cuda_backend() { refuse(); }

// NOLINTBEGIN(performance-unnecessary-value-param): the real ones keep their arguments.
void require_on_gpu(const char* /*op*/, const void* /*data*/, Device /*device*/) { refuse(); }
void after_queued_work(Device /*device*/, std::function<void()> release) noexcept { release(); }
std::shared_ptr<void> allocate_pinned(std::size_t /*bytes*/) { refuse(); }
bool is_pinned_memory(const void* /*data*/) { return false; }
void queue_copy(Direction /*direction*/, Device /*device*/, void* /*on_gpu*/, Tensor /*pinned*/) { refuse(); }
std::unique_ptr<Graph> capture_graph(Device /*device*/, const std::function<void()>& /*work*/) { refuse(); }
bool is_capturing() { return false; }
std::unique_ptr<Stamp> stamp_gpu(Device /*device*/) { refuse(); }
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace detail
}  // namespace sheaf
