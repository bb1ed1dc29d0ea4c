// Norms over the last axis, which have a row functor and their definition for the rest; and RunningNorm's.

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/kernels/convert.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/moments.h"
#include "core/ops/reduce.h"
#include "core/ops/rows.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

const char* norm_name(bool centres) { return centres ? "LayerNorm" : "RMSNorm"; }

Tensor row_mean(const Tensor& x) { return mean(x, -1, {.keepdim = true}); }

/// `x` standardised and its spread, from the saved values, as a function of the first input if a graph is being made.
TensorPair with_history(const Backward& pass, const Tensor& standard, const Tensor& spread, bool centres) {
  if (!pass.creates_graph()) return {standard, spread};
  // `change` is 0, with the input's slopes.
  const Tensor change = pass.as_input(0, zeros_like(standard)) / spread;
  const Tensor shifted = standard + (centres ? change - row_mean(change) : change);
  const Tensor growth = sqrt(1 + (row_mean(square(shifted)) - row_mean(square(standard))));
  return {shifted / growth, spread * growth};
}

/// The input's gradient, from that of `y`, which is the input standardised.
Tensor before_standardising(const Tensor& g, const Tensor& y, const Tensor& spread, bool centres) {
  return share_of((centres ? g - row_mean(g) : g) - weigh(y, row_mean(weigh(g, y))), spread);
}

Tensor composed_layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, bool centres) {
  const DType wide = compute_type(x.dtype());
  const auto length = static_cast<double>(x.size(-1));
  Tensor deviations, variance;
  if (centres) {
    const ComposedMoments moments(x, -1, wide, length);
    deviations = moments.deviations, variance = moments.variance;
  } else {
    deviations = clone(to(detach(x), wide));
    variance = reduce(ReduceOp::sum_squares, x, Reduced("RMSNorm", x.shape(), -1, true), DType::f64, length);
  }
  const Tensor spread = to(sqrt(variance + eps), wide);
  Tensor result = share_of(deviations, spread);
  if (wants_grad(x)) {
    // Not the result, which the caller may change in place.
    record(norm_name(centres), result, {x},
           Differentiable{[centres, deviations = Saved(deviations), spread = Saved(spread)](Backward& pass) {
             const Tensor& saved = pass.unpack(spread);
             const auto [y, size] = with_history(pass, share_of(pass.unpack(deviations), saved), saved, centres);
             pass.give(0, before_standardising(pass.grad(), y, size, centres));
           }});
  }
  if (weight.defined()) result = bias.defined() ? map(MapOp::mul_add, {result, weight, bias}) : result * weight;
  return to(result, x.dtype());
}

struct LayerNormRule {
  static constexpr bool is_differentiable = true;

  bool centres;
  Saved standard, spread, weight;

  void operator()(Backward& pass) const {
    if (pass.creates_graph()) return give_with_history(pass);
    const Tensor &y = pass.unpack(standard), terms = pass.needs(1) ? empty_like(y) : Tensor();
    const auto run = [&](const Tensor& out) {
      run_rows({RowOp::layer_norm_grad, y.dim() - 1, y.dtype()}, {out, terms},
               {pass.grad(), y, or_else(pass.unpack(weight), 1), pass.unpack(spread), centres});
    };
    if (pass.needs(0)) {
      pass.overwrite(0, run);
    } else if (pass.needs(1)) {
      run({});
    }
    if (pass.needs(1)) give_column_sums(pass, 1, terms);
    if (pass.needs(2)) give_column_sums(pass, 2, pass.grad());
  }

  void give_with_history(Backward& pass) const {
    const auto [y, size] = with_history(pass, pass.unpack(standard), pass.unpack(spread), centres);
    const Tensor g = widened(pass.grad()), w = pass.as_input(1, pass.unpack(weight));
    if (pass.needs(0)) pass.give(0, before_standardising(w.defined() ? g * w : g, y, size, centres));
    if (pass.needs(1)) pass.give(1, g * y);
    pass.give(2, g);
  }
};

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, bool centres) {
  const int axis = x.dim() - 1;
  const auto is_usual = [&](const Tensor& p) {
    return !p.defined() || (p.dim() > 0 && ends_with(x.shape(), p.shape()) && p.device() == x.device());
  };
  if (is_tapped() && centres && weight.defined() && weight.dim() == 1 && (!bias.defined() || bias.dim() == 1))
    return tapped({basic::LayerNorm{eps}, {x, weight, bias}}, [&] { return layer_norm(x, weight, bias, eps); });
  if (!suits_rows(x, axis) || !is_usual(weight) || !is_usual(bias))
    return composed_layer_norm(x, weight, bias, eps, centres);

  const DType wide = compute_type(x.dtype());
  const bool is_recorded = wants_grad(x, weight, bias);
  const Tensor standard = is_recorded ? empty_like(x, {.dtype = wide}) : Tensor(),
               spread = is_recorded ? allocate_for_rows(x, axis, wide) : Tensor();
  Tensor result = empty_like(x);
  run_rows({RowOp::layer_norm, axis, wide}, {result, standard, spread},
           {x, or_else(weight, 1), or_else(bias, 0), eps, centres});
  if (is_recorded)
    record(norm_name(centres), result, {x, weight, bias},
           LayerNormRule{centres, Saved(standard), Saved(spread), Saved(wants_grad(x) ? weight : Tensor())});
  return result;
}

Tensor standardize(const Tensor& x, const Tensor& mean, const Tensor& var, double eps) {
  Tensor result = empty_like(x);
  // Running statistics are f64, and may not survive rounding.
  run_fused(FusedOp::standardize, {result}, {x, mean, var, eps}, DType::f64);
  if (!wants_grad(x)) return result;
  // A copy, since running statistics may well change before the backward pass.
  record("RunningNorm", result, {x}, Differentiable{[var = Saved(var.clone()), eps](Backward& pass) {
           pass.give(0, standardize(pass.grad(), {}, pass.unpack(var), eps));
         }});
  return result;
}

}  // namespace sheaf::detail
