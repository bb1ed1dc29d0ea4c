// Takes the place of the NCCL communicator in a build without NCCL's header.

#include "core/fail.h"
#include "parallel/communicator.h"

namespace sheaf::detail {

std::unique_ptr<Communicator> make_nccl_communicator(const std::vector<Device>& /*devices*/) {
  fail(
      "DataParallel: several GPUs need NCCL, and this sheaf was built without it; install the CUDA Toolkit and NCCL "
      "(libnccl-dev, 2.22 or later) and rebuild");
}

}  // namespace sheaf::detail
