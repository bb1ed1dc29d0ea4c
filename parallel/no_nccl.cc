// Takes the place of the NCCL communicator in a build without NCCL's header.

#include "core/base/fail.h"
#include "parallel/communicator.h"
#include "parallel/distributed/transport.h"

namespace sheaf::detail {
namespace {

[[noreturn]] void refuse(const char* op) {
  fail(
      "{}: several GPUs need NCCL, and this sheaf was built without it; install the CUDA Toolkit and NCCL "
      "(libnccl-dev, 2.26.2 or later) and rebuild",
      op);
}

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const std::vector<Device>& /*devices*/) { refuse("DataParallel"); }

std::string identity_of_gpu(Device /*device*/) { refuse("ProcessGroup"); }

std::unique_ptr<GpuCollectives> make_nccl_rank(Device /*device*/, int /*rank*/, int /*size*/,
                                               std::chrono::duration<double> /*timeout*/,
                                               const std::function<std::string(const std::string&)>& /*share*/) {
  refuse("ProcessGroup");
}

}  // namespace sheaf::detail
