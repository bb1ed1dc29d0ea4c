#include "core/ops/collective.h"

#include "core/jobs/submit.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

void start_collective(Peers& peers, const Tensor& buffer, const Tensor& turn, int root, ReduceOp op) {
  const TensorImpl& own = impl(buffer);
  submit(Collective{own.device, &peers, own.address(), impl(turn).address(), own.dtype, own.numel, root, op});
}

}  // namespace sheaf::detail
