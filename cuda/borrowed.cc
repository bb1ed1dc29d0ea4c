// Device memory that is not sheaf's.

#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail {

using namespace cu;

void require_on_gpu(const char* op, const void* data, Device device) {
  const Queue queue(device);
  cudaPointerAttributes found{};
  check(op, cudaPointerGetAttributes(&found, data));
  if (found.type == cudaMemoryTypeManaged || (found.type == cudaMemoryTypeDevice && found.device == device.index()))
    return;
  fail("{}: the memory is on {}, not {}; name the device that it is on, and move the tensor with to()", op,
       found.type == cudaMemoryTypeDevice ? Device::cuda(found.device) : Device(), device);
}

void after_queued_work(Device device, std::function<void()> release) noexcept {
  if (Pool* capture = StreamScope::capture()) {
    return capture->loans.push_back([device, release = std::move(release)] { after_queued_work(device, release); });
  }
  unless_lost([&] {
    const Queue queue(device);
    // Other threads' work is on the device's own stream.
    if (&queue.pool != &queue.gpu.allocator().own_pool())
      queue.gpu.wait("release", queue.gpu.allocator().own_pool().stream);
    queue.gpu.wait("release", queue.stream);
  });
  release();
}

}  // namespace sheaf::detail
