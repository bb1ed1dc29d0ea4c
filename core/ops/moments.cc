// Variances, and the layer that divides by one. Each has a row functor, and its definition for the rest.

#include <algorithm>

#include "core/kernels/convert.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/rows.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Along one axis, and with no history. Squares are summed in f64, since those of an f32 may leave its range.
struct ComposedMoments {
  ComposedMoments(const Tensor& x, int axis, DType wide, double divisor) {
    const Reduced axes("var", x.shape(), axis, true);
    const auto length = static_cast<double>(axes.length);
    mean = reduce(ReduceOp::sum, x, axes, wide, length);
    deviations = to(detach(x), wide) - mean;
    // The second round removes what the first mean lost to rounding.
    deviations -= reduce(ReduceOp::sum, deviations, axes, wide, length);
    variance = reduce(ReduceOp::sum_squares, deviations, axes, DType::f64, divisor);
  }

  Tensor mean, deviations, variance;
};

/// The variance or, with `is_root`, the standard deviation.
Tensor dispersion(const char* name, const Tensor& given, const Dims& dims, VarianceOptions options, bool is_root) {
  require_floating_point(name, given.dtype());
  const Reduced axes(name, given.shape(), dims, options.keepdim);
  const double divisor = std::max(static_cast<double>(axes.length) - options.correction, 0.0);
  const auto [x, axis] = AsRows(given, axes);
  const DType wide = compute_type(x.dtype());
  Tensor result, deviations;
  if (suits_rows(x, axis)) {
    result = allocate_for_rows(x, axis, wants_grad(x) ? wide : x.dtype());
    if (wants_grad(x)) deviations = empty_like(x, {.dtype = wide});
    run_rows({RowOp::variance, axis, wide}, {deviations, result, {}}, {x, divisor, is_root});
  } else {
    const ComposedMoments moments(x, axis, wide, divisor);
    result = to(is_root ? sqrt(moments.variance) : moments.variance, wide);
    deviations = moments.deviations;
  }
  if (wants_grad(x)) {
    record(name, result, {x},
           [divisor, deviations = Saved(deviations), root = Saved(is_root ? result : Tensor())](Backward& pass) {
             const Tensor &d = pass.unpack(deviations), &y = pass.unpack(root);
             pass.give(0, y.defined() ? map(MapOp::deviation_grad, {pass.grad(), d, y, divisor})
                                      : weigh(pass.grad() * (2 / divisor), d));
           });
  }
  return to(view(result, axes.result), x.dtype());
}

Tensor composed_layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  const DType wide = compute_type(x.dtype());
  const ComposedMoments moments(x, -1, wide, static_cast<double>(x.size(-1)));
  const Tensor spread = to(sqrt(moments.variance + eps), wide);
  Tensor result = share_of(moments.deviations, spread);
  if (wants_grad(x)) {
    // Not the result, which the caller may change in place.
    record("LayerNorm", result, {x}, [deviations = Saved(moments.deviations), spread = Saved(spread)](Backward& pass) {
      const Tensor &g = pass.grad(), y = share_of(pass.unpack(deviations), pass.unpack(spread));
      const Tensor along = weigh(y, mean(weigh(g, y), -1, {.keepdim = true}));
      pass.give(0, share_of(g - mean(g, -1, {.keepdim = true}) - along, pass.unpack(spread)));
    });
  }
  if (weight.defined()) result = bias.defined() ? map(MapOp::mul_add, {result, weight, bias}) : result * weight;
  return to(result, x.dtype());
}

Operand or_else(const Tensor& x, double number) { return x.defined() ? Operand(x) : Operand(number); }

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("var", x, dims, options, false);
}

Tensor stddev(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("stddev", x, dims, options, true);
}

Tensor detail::layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  const int axis = x.dim() - 1;
  const auto is_usual = [&](const Tensor& p) {
    return !p.defined() || (p.dim() == 1 && p.size(0) == x.size(axis) && p.device() == x.device());
  };
  if (!suits_rows(x, axis) || !is_usual(weight) || !is_usual(bias)) return composed_layer_norm(x, weight, bias, eps);

  const DType wide = compute_type(x.dtype());
  const bool is_recorded = wants_grad(x, weight, bias);
  const Tensor standard = is_recorded ? empty_like(x, {.dtype = wide}) : Tensor(),
               spread = is_recorded ? allocate_for_rows(x, axis, wide) : Tensor();
  Tensor result = empty_like(x);
  run_rows({RowOp::layer_norm, axis, wide}, {result, standard, spread}, {x, or_else(weight, 1), or_else(bias, 0), eps});
  if (!is_recorded) return result;
  record("LayerNorm", result, {x, weight, bias},
         [axis, wide, standard = Saved(standard), spread = Saved(spread),
          weight = Saved(wants_grad(x) ? weight : Tensor())](Backward& pass) {
           const Tensor &y = pass.unpack(standard), terms = pass.needs(1) ? empty_like(y) : Tensor();
           const auto run = [&](const Tensor& out) {
             run_rows({RowOp::layer_norm_grad, axis, wide}, {out, terms},
                      {pass.grad(), y, or_else(pass.unpack(weight), 1), pass.unpack(spread)});
           };
           if (pass.needs(0)) {
             pass.overwrite(0, run);
           } else if (pass.needs(1)) {
             run({});
           }
           if (pass.needs(1)) give_column_sums(pass, 1, terms);
           if (pass.needs(2)) give_column_sums(pass, 2, pass.grad());
         });
  return result;
}

void detail::merge_moments(const Tensor& batch, const Tensor& mean, const Tensor& var, const Tensor& count) {
  const std::int64_t size = batch.size(0);
  Tensor own_mean, own_var;
  if (suits_rows(batch, 0)) {
    own_mean = allocate_for_rows(batch, 0, DType::f64), own_var = allocate_for_rows(batch, 0, DType::f64);
    run_rows({RowOp::variance, 0, DType::f64}, {{}, own_var, own_mean}, {batch, size, false});
  } else {
    const ComposedMoments moments(to(batch, DType::f64), 0, DType::f64, static_cast<double>(size));
    own_mean = moments.mean, own_var = moments.variance;
  }
  run_fused(FusedOp::merge_moments, {mean, var}, {mean, var, count, own_mean[0], own_var[0], size}, DType::f64);
  count += size;
}

}  // namespace sheaf
