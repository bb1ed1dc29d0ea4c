#include "core/backend/backend.h"
#include "core/kernels/elementwise-inl.h"

namespace sheaf::detail {

void activate(Backend& backend, const Gemm& job) {
  if (job.activation == Activation::none) return;
  Loop loop(job.device, job.m * job.n);
  loop.add_line(job.c, job.dtype);
  loop.add_line(job.c, job.dtype);
  backend.map(job.activation == Activation::relu ? MapOp::relu : MapOp::tanh, compute_type(job.dtype), loop);
}

}  // namespace sheaf::detail
