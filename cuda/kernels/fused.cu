// Element-wise functors with several results: recurrent cells, and samples with their log-probabilities. Their operands
// are slices of gate matrices, or broadcast, and they do much arithmetic per element, so they take the general path.

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

template <class Functor>
using FusedLoop = StridedLoop<Functor::outputs + Functor::inputs>;

template <class Functor, class T>
__global__ void fused_kernel(const __grid_constant__ FusedLoop<Functor> loop) {
  for (std::int64_t element = first_item(); element < loop.numel; element += item_step()) {
    const auto place = loop.locate(element);
    T out[Functor::outputs], in[Functor::inputs];
#pragma unroll
    for (int i = 0; i < Functor::inputs; ++i) in[i] = loop.template load<T>(Functor::outputs + i, place);
    Functor::apply(out, in);
#pragma unroll
    for (int i = 0; i < Functor::outputs; ++i)
      store_as(loop.operands[i].data, loop.operands[i].dtype, place.offsets[i], out[i]);
  }
}

template <class Functor>
void launch_fused(const char* op, DType compute, const Loop& loop) {
  const Queue queue(loop.device);
  const auto kernel = compute == DType::f64 ? fused_kernel<Functor, double> : fused_kernel<Functor, float>;
  launch(op, queue, grid_for(queue, loop.numel), kernel, FusedLoop<Functor>(loop));
}

}  // namespace

void run(const Fused& job) {
  switch (job.op) {
#define SHEAF_CASE(Functor, name) \
  case FusedOp::name: return launch_fused<scalar_math::Functor>(#name, job.compute, job.loop);
    SHEAF_FUSED_OPS(SHEAF_CASE)
#undef SHEAF_CASE
  }
}

}  // namespace sheaf::detail::cu
