#include "core/autograd/node.h"
#include "core/jobs/lines.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

namespace {

/// Runs a sample's gradient functor, whose inputs end with the two results' gradients.
void give_sample_gradients(Backward& pass, FusedOp op, const Tensor& noise, std::initializer_list<Operand> inputs) {
  const Tensor d_loc = empty_like(noise), d_scale = empty_like(noise);
  run_fused(op, {d_loc, d_scale}, inputs);
  pass.give(0, d_loc);
  pass.give(1, d_scale);
}

}  // namespace

TensorPair normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise) {
  TensorPair sample = {empty_like(noise), empty_like(noise)};
  run_fused(FusedOp::normal_sample, {sample.first, sample.second}, {loc, scale, noise});
  if (!wants_grad(loc, scale)) return sample;
  record("Normal", {sample.first, sample.second}, {loc, scale},
         [scale = Saved(scale), noise = Saved(noise)](Backward& pass) {
           give_sample_gradients(pass, FusedOp::normal_sample_grad, pass.unpack(noise),
                                 {0, pass.unpack(scale), pass.unpack(noise), pass.grad(0), pass.grad(1)});
         });
  return sample;
}

TensorPair tanh_normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise, const Operand& low,
                              const Operand& high) {
  TensorPair sample = {empty_like(noise), empty_like(noise)};
  run_fused(FusedOp::tanh_normal_sample, {sample.first, sample.second}, {loc, scale, noise, low, high});
  if (!wants_grad(loc, scale)) return sample;
  record("TanhNormal", {sample.first, sample.second}, {loc, scale},
         [loc = Saved(loc), scale = Saved(scale), noise = Saved(noise), low = SavedOperand(low),
          high = SavedOperand(high)](Backward& pass) {
           give_sample_gradients(pass, FusedOp::tanh_normal_sample_grad, pass.unpack(noise),
                                 {pass.unpack(loc), pass.unpack(scale), pass.unpack(noise), pass.unpack(low),
                                  pass.unpack(high), pass.grad(0), pass.grad(1)});
         });
  return sample;
}

Tensor tanh_normal_log_prob(const Tensor& value, const Tensor& loc, const Tensor& scale, const Operand& low,
                            const Operand& high) {
  Tensor result = empty(broadcast_shapes(loc.shape(), value.shape()), loc.options());
  const double margin = loc.dtype() == DType::f64 ? 1e-15 : 1e-6;
  run_fused(FusedOp::tanh_normal_log_prob, {result}, {value, loc, scale, low, high, margin});
  if (!wants_grad(value, loc, scale)) return result;
  record("TanhNormal", result, {value, loc, scale},
         [margin, value = Saved(value), loc = Saved(loc), scale = Saved(scale), low = SavedOperand(low),
          high = SavedOperand(high)](Backward& pass) {
           const Tensor grads[] = {empty_like(pass.grad()), empty_like(pass.grad()), empty_like(pass.grad())};
           run_fused(FusedOp::tanh_normal_log_prob_grad, {grads[0], grads[1], grads[2]},
                     {pass.unpack(value), pass.unpack(loc), pass.unpack(scale), pass.unpack(low), pass.unpack(high),
                      margin, pass.grad()});
           for (int i = 0; i < 3; ++i) pass.give(i, grads[i]);
         });
  return result;
}

Tensor categorical_log_prob(const Tensor& logits, const Tensor& chosen, const Tensor& uniform) {
  const Tensor rows = contiguous(detach(logits));
  Tensor log_prob = empty(chosen.shape(), logits.options());
  const std::int64_t classes = logits.size(-1);
  if (chosen.numel() > 0) {
    submit(Categorical{rows.device(), rows.dtype(), address_of(rows), address_of(uniform), address_of(chosen),
                       address_of(log_prob), chosen.numel(), rows.numel() / classes, classes});
  }
  if (!wants_grad(logits)) return log_prob;
  record("Categorical", log_prob, {logits}, [classes, logits = Saved(logits), chosen = Saved(chosen)](Backward& pass) {
    const Tensor is_chosen = unsqueeze(pass.unpack(chosen), -1) == arange(classes, {.device = pass.grad().device()});
    pass.give(0, weigh(unsqueeze(pass.grad(), -1), is_chosen - softmax(pass.unpack(logits), -1)));
  });
  return log_prob;
}

Tensor likeliest_class(const Tensor& logits) {
  check_bounds("Categorical", to(amax(detach(logits), -1) > -INFINITY, DType::i32), 1, 1, no_class_message);
  return argmax(logits, -1);
}

Tensor standardize(const Tensor& x, const Tensor& mean, const Tensor& var, double eps) {
  Tensor result = empty_like(x);
  run_fused(FusedOp::standardize, {result}, {x, mean, var, eps});
  if (!wants_grad(x)) return result;
  // A copy, since running statistics may well change before the backward pass.
  record("RunningNorm", result, {x}, [var = Saved(var.clone()), eps](Backward& pass) {
    pass.give(0, standardize(pass.grad(), {}, pass.unpack(var), eps));
  });
  return result;
}

}  // namespace sheaf::detail
