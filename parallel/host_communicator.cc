#include "parallel/communicator.h"

#include "core/tensor/impl.h"

namespace sheaf::detail {
namespace {

class HostCommunicator : public Communicator {
 public:
  void broadcast(std::span<const Tensor> buffers) override {
    for (const Tensor& buffer : buffers.subspan(1)) buffer.copy_(buffers[0]);
  }

  // All `cpu:N` share one memory, so a buffer needs only a new label to be added on the first device.
  void reduce(std::span<const Tensor> buffers) override {
    for (const Tensor& buffer : buffers.subspan(1)) {
      const Tensor relabelled = detached_alias(impl(buffer));
      impl(relabelled).device = buffers[0].device();
      buffers[0].add_(relabelled);
    }
  }
};

}  // namespace

std::unique_ptr<Communicator> make_host_communicator() { return std::make_unique<HostCommunicator>(); }

}  // namespace sheaf::detail
