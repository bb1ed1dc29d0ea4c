// The streams and settings of <sheaf/gpu.h>.

#include "core/base/context.h"
#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"
#include "sheaf/gpu.h"

namespace sheaf::gpu {

using namespace detail;

namespace {

constinit std::atomic<bool> tf32_setting = false;

cu::Gpu& gpu_for(const char* op, Device device) {
  if (!device.is_cuda()) fail("{}: only a GPU has streams, got {}; pass a cuda:N", op, device);
  return cu::Gpu::of(device);
}

}  // namespace

Stream current_stream(Device device) {
  notify(&Observer::on_stream);
  return StreamScope::pool_for_work(gpu_for("current_stream", device)).stream;
}

StreamGuard::StreamGuard(Device device, Stream stream) {
  cu::Gpu& gpu = gpu_for("StreamGuard", device);
  cu::Queue(device).refuse_capture("StreamGuard");
  if (stream == cudaStreamPerThread) {
    fail("StreamGuard: cudaStreamPerThread names another stream on each thread; pass one from cudaStreamCreate");
  }
  if (!gpu.owns(stream)) {
    fail("StreamGuard: the stream is not one of {}; create it while that device is current", device);
  }
  scope_ = std::make_shared<StreamScope>(gpu, stream);
}

StreamGuard::~StreamGuard() = default;

void set_memory_limit(Device device, std::size_t bytes) {
  if (!device.is_cuda()) fail("set_memory_limit: only a GPU has a limit, got {}; pass a cuda:N", device);
  const cu::Queue queue(device);
  queue.refuse_capture("set_memory_limit");
  queue.gpu.allocator().set_limit(bytes);
}

void set_allow_tf32(bool allow) { tf32_setting = allow; }

bool allow_tf32() {
  notify(&Observer::on_flag, std::shared_ptr<const std::atomic<bool>>(std::shared_ptr<void>(), &tf32_setting));
  return tf32_setting;
}

}  // namespace sheaf::gpu

bool sheaf::detail::is_tf32_allowed() { return gpu::allow_tf32(); }
