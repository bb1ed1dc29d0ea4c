#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

TensorPair norm_of_all(std::span<const Tensor> tensors, double limit, DType dtype) {
  const Device device = tensors[0].device();
  std::vector<Tensor> elsewhere;
  PoolVector<ListNorm::Line> lines;
  lines.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const TensorImpl& x = impl(tensor);
    if (x.device != device) {
      elsewhere.push_back(tensor);
    } else if (x.numel > 0) {
      lines.push_back({x.address(), x.dtype, x.numel});
    }
  }
  // The norm of the other devices' tensors counts as one more element.
  const Tensor rest = elsewhere.empty() ? Tensor() : to(norm_of_all(elsewhere, limit, DType::f64).first, device);
  if (rest.defined()) lines.push_back({address_of(rest), DType::f64, 1});
  if (lines.empty()) return {zeros({}, {dtype, device}), ones({}, {dtype, device})};
  TensorPair results = {allocate({}, dtype, device), allocate({}, dtype, device)};
  submit(ListNorm{device, lines, dtype, address_of(results.first), address_of(results.second), limit});
  return results;
}

void adam_step(std::span<const AdamState> states, const AdamRule& rule, const Tensor& lr, const Tensor& scratch) {
  PoolVector<AdamSlot> slots;
  PoolVector<Tensor> packed;
  slots.reserve(states.size());
  packed.reserve(states.size());
  for (const AdamState& state : states) {
    const TensorImpl& parameter = impl(packed.emplace_back(contiguous(state.parameter)));
    slots.push_back({parameter.address(), address_of(state.parameter.grad()), address_of(state.exp_avg),
                     address_of(state.exp_avg_sq), address_of(state.steps), parameter.numel});
  }
  submit(Adam{packed[0].device(), packed[0].dtype(), rule, slots, address_of(lr), address_of(scratch)});
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (!states[i].parameter.is_same(packed[i])) states[i].parameter.copy_(packed[i]);
  }
}

}  // namespace sheaf::detail
