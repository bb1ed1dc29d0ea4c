#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/formulas.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/rows.h"
#include "core/ops/selection.h"
#include "core/ops/softmax.h"
#include "core/ops/tap.h"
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

constexpr const char* no_class_message = "{0}: a row has no class to choose: all are masked, or a logit is NaN";

/// The definition of `DrawClass`.
Tensor search_for_class(const Tensor& logits, const Tensor& uniform) {
  const Tensor sums = cumsum(softmax(to(detach(logits), DType::f64), -1), -1);
  check_bounds("Categorical", to(select(sums, -1, -1) > 0, DType::i32), 1, 1, no_class_message);
  const Tensor shares = clamp_max(to(detach(uniform), DType::f64), 1 - 0x1p-53);
  if (is_tapped()) {
    // An export may round the share up to 1, which must still give a class that is not masked.
    const Tensor total = narrow(sums, -1, -1, 1);
    return sum((sums <= unsqueeze(shares, -1) * total) & (sums < total), -1);
  }
  Tensor chosen = empty_like(shares, {.dtype = DType::i64});
  submit(Search{sums.device(), address_of(sums), address_of(shares), address_of(chosen), shares.numel(), sums.size(-1),
                1});
  return chosen;
}

/// Room for a log-probability's slopes by the logits, if it is to have a gradient.
Tensor slopes_for(const Tensor& logits) {
  return wants_grad(logits) ? empty_like(logits, {.dtype = compute_type(logits.dtype())}) : Tensor();
}

/// Records the log-probability of each row, and drops its axis.
Tensor with_slopes(const char* op, const Tensor& log_prob, const Tensor& logits, int axis, const Tensor& slopes,
                   double sign) {
  if (slopes.defined()) {
    record(op, log_prob, {logits}, Differentiable{[axis, sign, saved = Saved(slopes)](Backward& pass) {
             Tensor slopes = pass.unpack(saved);
             if (pass.creates_graph()) {
               // The slopes are minus the chances, with 1 more for the chosen class, which alone can be positive.
               const Tensor own = sign * slopes, chances = where(own > 0, 1 - own, -own);
               slopes = slopes + sign * (chances - chances_of_input(pass, chances, axis));
             }
             pass.give(0, weigh(pass.grad(), slopes));
           }});
  }
  return squeeze(log_prob, axis);
}

}  // namespace

TensorPair normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise) {
  TensorPair sample = {empty_like(noise), empty_like(noise)};
  run_fused(FusedOp::normal_sample, {sample.first, sample.second}, {loc, scale, noise});
  if (!wants_grad(loc, scale)) return sample;
  record("Normal", {sample.first, sample.second}, {loc, scale},
         Differentiable{[scale = Saved(scale), noise = Saved(noise)](Backward& pass) {
           if (pass.creates_graph()) {
             const Tensor any_loc = zeros_like(pass.unpack(scale));
             return pass.give_by_definition({any_loc, pass.unpack(scale)}, [&](const std::vector<Tensor>& x) {
               return by_formula(FusedOp::normal_sample, {x[0], x[1], pass.unpack(noise)});
             });
           }
           give_sample_gradients(pass, FusedOp::normal_sample_grad, pass.unpack(noise),
                                 {0, pass.unpack(scale), pass.unpack(noise), pass.grad(0), pass.grad(1)});
         }});
  return sample;
}

TensorPair tanh_normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise, const Operand& low,
                              const Operand& high) {
  TensorPair sample = {empty_like(noise), empty_like(noise)};
  run_fused(FusedOp::tanh_normal_sample, {sample.first, sample.second}, {loc, scale, noise, low, high});
  if (!wants_grad(loc, scale)) return sample;
  record("TanhNormal", {sample.first, sample.second}, {loc, scale},
         Differentiable{[loc = Saved(loc), scale = Saved(scale), noise = Saved(noise), low = SavedOperand(low),
                         high = SavedOperand(high)](Backward& pass) {
           if (pass.creates_graph()) {
             return pass.give_by_definition({pass.unpack(loc), pass.unpack(scale)}, [&](const std::vector<Tensor>& x) {
               return by_formula(FusedOp::tanh_normal_sample,
                                 {x[0], x[1], pass.unpack(noise), pass.unpack(low), pass.unpack(high)});
             });
           }
           give_sample_gradients(pass, FusedOp::tanh_normal_sample_grad, pass.unpack(noise),
                                 {pass.unpack(loc), pass.unpack(scale), pass.unpack(noise), pass.unpack(low),
                                  pass.unpack(high), pass.grad(0), pass.grad(1)});
         }});
  return sample;
}

Tensor squash(const Tensor& x, const Operand& low, const Operand& high) {
  return to(map(MapOp::squash, {x, low, high}), x.dtype());
}

Tensor tanh_normal_log_prob(const Tensor& value, const Tensor& loc, const Tensor& scale, const Operand& low,
                            const Operand& high) {
  Tensor result = empty(broadcast_shapes(loc.shape(), value.shape()), loc.options());
  const double margin = loc.dtype() == DType::f64 ? 1e-15 : 1e-6;
  run_fused(FusedOp::tanh_normal_log_prob, {result}, {value, loc, scale, low, high, margin});
  if (!wants_grad(value, loc, scale)) return result;
  record("TanhNormal", result, {value, loc, scale},
         Differentiable{[margin, value = Saved(value), loc = Saved(loc), scale = Saved(scale), low = SavedOperand(low),
                         high = SavedOperand(high)](Backward& pass) {
           if (pass.creates_graph()) {
             return pass.give_by_definition(
                 {pass.unpack(value), pass.unpack(loc), pass.unpack(scale)}, [&](const std::vector<Tensor>& x) {
                   return by_formula(FusedOp::tanh_normal_log_prob,
                                     {x[0], x[1], x[2], pass.unpack(low), pass.unpack(high), margin});
                 });
           }
           const Tensor grads[] = {empty_like(pass.grad()), empty_like(pass.grad()), empty_like(pass.grad())};
           run_fused(FusedOp::tanh_normal_log_prob_grad, {grads[0], grads[1], grads[2]},
                     {pass.unpack(value), pass.unpack(loc), pass.unpack(scale), pass.unpack(low), pass.unpack(high),
                      margin, pass.grad()});
           for (int i = 0; i < 3; ++i) pass.give(i, grads[i]);
         }});
  return result;
}

Tensor class_log_prob(const char* op, const Tensor& logits, int axis, const Tensor& classes, double sign, DType dtype) {
  const std::int64_t count = logits.size(axis);
  const Shape rows = without_axis(logits.shape(), axis);
  // An f32 numbers no more classes than this.
  if (!suits_rows(logits, axis) || count > 1 << 24 || classes.shape() != rows) {
    const Tensor table = log_softmax(widened(logits), axis), chosen = without_wrapping(op, classes, count);
    if (chosen.shape() == rows) return to(sign * squeeze(gather(table, axis, unsqueeze(chosen, axis)), axis), dtype);
    // Several classes share a row, which is not to be repeated for each.
    const Tensor numbers = view(arange(rows.numel(), {.device = logits.device()}), rows);
    return to(sign * reshape(table, {rows.numel(), count})[{numbers, chosen}], dtype);
  }
  // On a GPU the kernel checks the range itself.
  if (classes.device().is_cpu()) {
    without_wrapping(op, classes, count);
  } else {
    require_same_device(op, impl(logits), impl(classes));
    check_positions(op, classes, count, 0);
  }
  const Tensor slopes = slopes_for(logits), log_prob = allocate_for_rows(logits, axis, dtype);
  run_rows({RowOp::class_log_prob, axis, compute_type(logits.dtype()), op}, {slopes, log_prob},
           {logits, unsqueeze(to(classes, logits.device()), axis), sign});
  return with_slopes(op, log_prob, logits, axis, slopes, sign);
}

TensorPair draw_class(const Tensor& given, const Tensor& uniform) {
  const int axis = uniform.dim();
  if (axis < given.dim() && given.numel() > 0 && !suits_rows(given, axis)) {
    const Tensor chosen = search_for_class(given, uniform);
    return {chosen, class_log_prob("Categorical", given, axis, chosen, 1, given.dtype())};
  }
  const Tensor logits = axis < given.dim() ? given : expand(given, joined(uniform.shape(), {given.size(-1)}));
  const Tensor slopes = slopes_for(logits), log_prob = allocate_for_rows(logits, axis, logits.dtype()),
               chosen = allocate_for_rows(logits, axis, DType::i64);
  // A long running sum in f32 would favour some classes.
  const DType compute = logits.size(axis) > 1024 ? DType::f64 : compute_type(logits.dtype());
  run_rows({RowOp::draw_class, axis, compute, "Categorical", no_class_message}, {slopes, log_prob, chosen},
           {logits, unsqueeze(uniform, axis)});
  return {squeeze(chosen, axis), with_slopes("Categorical", log_prob, logits, axis, slopes, 1)};
}

Tensor likeliest_class(const Tensor& logits) {
  check_bounds("Categorical", to(amax(detach(logits), -1) > -INFINITY, DType::i32), 1, 1, no_class_message);
  return argmax(logits, -1);
}

}  // namespace sheaf::detail
