// <sheaf/gpu.h>.

#include "core/fail.h"
#include "cuda/queue.h"
#include "sheaf/gpu.h"

namespace sheaf::gpu {

using namespace detail;

namespace {

cu::Gpu& gpu_for(const char* op, Device device) {
  if (!device.is_cuda()) fail("{}: only a GPU has streams, got {}; pass a cuda:N", op, device);
  return cu::Gpu::of(device);
}

}  // namespace

Stream current_stream(Device device) { return StreamScope::current_pool(gpu_for("current_stream", device)).stream; }

StreamGuard::StreamGuard(Device device, Stream stream) {
  cu::Gpu& gpu = gpu_for("StreamGuard", device);
  if (stream == cudaStreamPerThread) {
    fail("StreamGuard: cudaStreamPerThread names another stream on each thread; pass one from cudaStreamCreate");
  }
  if (!gpu.owns(stream)) {
    fail("StreamGuard: the stream is not one of {}; create it while that device is current", device);
  }
  scope_ = std::make_shared<StreamScope>(gpu, stream);
}

StreamGuard::~StreamGuard() = default;

}  // namespace sheaf::gpu
