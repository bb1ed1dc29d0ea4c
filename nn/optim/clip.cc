#include "sheaf/nn/clip.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map_batch.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

/// Each once, in the order given.
PoolVector<Tensor> gradients_of(const std::vector<Tensor>& parameters) {
  PoolVector<const TensorImpl*> sorted;
  sorted.reserve(parameters.size());
  for (const Tensor& parameter : parameters) sorted.push_back(&impl(parameter));
  std::sort(sorted.begin(), sorted.end());
  PoolVector<char> is_taken(sorted.size());
  PoolVector<Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const Tensor& parameter : parameters) {
    const auto place = std::lower_bound(sorted.begin(), sorted.end(), &impl(parameter)) - sorted.begin();
    if (std::exchange(is_taken.data()[place], 1) == 0 && parameter.grad().defined())
      gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm) {
  if (!(max_norm >= 0)) fail("clip_grad_norm_: max_norm cannot be negative, got {}", max_norm);
  const NoGrad no_grad;
  const PoolVector<Tensor> gradients = gradients_of(parameters);
  if (gradients.empty()) return zeros({});

  DType dtype = DType::f32;
  for (const Tensor& gradient : gradients) dtype = promote_types(dtype, gradient.dtype());
  auto [total, factor] = norm_of_all(gradients, max_norm, dtype);
  MapBatch scaling("clip_grad_norm_", MapOp::mul);
  for (const Tensor& gradient : gradients) {
    factor = to(factor, gradient.device());
    scaling.write(gradient, {gradient, factor});
  }
  scaling.flush();
  return total;
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value) {
  if (!(clip_value >= 0)) fail("clip_grad_value_: clip_value cannot be negative, got {}", clip_value);
  const NoGrad no_grad;
  MapBatch clamping("clip_grad_value_", MapOp::clamp);
  for (const Tensor& gradient : gradients_of(parameters)) clamping.write(gradient, {gradient, -clip_value, clip_value});
  clamping.flush();
}

}  // namespace sheaf::nn
