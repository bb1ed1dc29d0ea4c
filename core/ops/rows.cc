#include "core/ops/rows.h"

#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/tap.h"

namespace sheaf::detail {

bool suits_rows(const Tensor& x, int axis) {
  const TensorImpl& in = impl(x);
  if (in.numel == 0 || in.rank() == 0 || is_tapped()) return false;
  if (in.device.is_cpu()) return true;
  const std::int64_t length = in.shape[axis];
  if (in.strides[axis] > 1 && length > 256) return length <= 8192 && in.numel <= 1 << 21;
  return length <= 32768 || in.numel / length >= 256;
}

void run_rows(const RowCall& call, std::initializer_list<Tensor> outputs, std::initializer_list<Operand> inputs) {
  const TensorImpl& first = impl(*inputs.begin()->tensor());
  if (first.numel == 0) return;
  RowWise job{call.op,     static_cast<int>(outputs.size()), call.compute, Loop(first.device, first.shape), call.caller,
              call.message};
  for (const Tensor& output : outputs) output.defined() ? impl(output).add_to(job.loop) : job.loop.add(Scalar(0));
  for (const Operand& input : inputs)
    input.tensor() != nullptr ? impl(*input.tensor()).add_to(job.loop) : job.loop.add(input.number());
  job.loop.simplify_around(call.axis);
  submit(job);
}

Tensor allocate_for_rows(const Tensor& x, int axis, DType dtype) {
  return allocate(with_size(impl(x).shape, axis, 1), dtype, impl(x).device);
}

}  // namespace sheaf::detail
