#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

Tensor sums_of_squares(std::span<const Tensor> tensors) {
  constexpr DType dtype = DType::f64;
  Tensor sums = zeros({tensors.size()}, {dtype, tensors[0].device()});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorImpl& x = impl(tensors[i]);
    if (x.numel == 0) continue;
    const Tensor slot = sums[i], sum = x.device == slot.device() ? slot : empty({}, {dtype, x.device});
    submit(Reduce{ReduceOp::sum_squares, x.device, x.address(), x.dtype, address_of(sum), dtype, 1, x.numel, 1});
    if (!sum.is_same(slot)) slot.copy_(sum);
  }
  return sums;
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
