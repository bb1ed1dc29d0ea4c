// Variances. They have a row functor, and their definition for the rest.

#include <algorithm>

#include "core/kernels/convert.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/moments.h"
#include "core/ops/reduce.h"
#include "core/ops/rows.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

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
           Differentiable{[axis = axis, divisor, deviations = Saved(deviations),
                           root = Saved(is_root ? result : Tensor())](Backward& pass) {
             Tensor d = pass.as_input(0, pass.unpack(deviations));
             if (pass.creates_graph()) d = d - mean(d, axis, {.keepdim = true});
             const Tensor y = pass.as_output(0, pass.unpack(root));
             pass.give(0, y.defined() ? map(MapOp::deviation_grad, {pass.grad(), d, y, divisor})
                                      : weigh(pass.grad() * (2 / divisor), d));
           }});
  }
  return to(view(result, axes.result), x.dtype());
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("var", x, dims, options, false);
}

Tensor stddev(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("stddev", x, dims, options, true);
}

ComposedMoments::ComposedMoments(const Tensor& x, int axis, DType wide, double divisor) {
  const Reduced axes("var", x.shape(), axis, true);
  const auto length = static_cast<double>(axes.length);
  mean = reduce(ReduceOp::sum, x, axes, wide, length);
  deviations = to(detach(x), wide) - mean;
  // The second round removes what the first mean lost to rounding.
  deviations -= reduce(ReduceOp::sum, deviations, axes, wide, length);
  variance = reduce(ReduceOp::sum_squares, deviations, axes, DType::f64, divisor);
}

TensorPair detail::mean_and_deviation(const Tensor& x, int axis, DType wide) {
  const auto length = static_cast<double>(x.size(axis));
  if (!suits_rows(x, axis)) {
    const ComposedMoments moments(x, axis, wide, length);
    return {moments.mean, to(sqrt(moments.variance), wide)};
  }
  TensorPair results = {allocate_for_rows(x, axis, wide), allocate_for_rows(x, axis, wide)};
  run_rows({RowOp::variance, axis, wide}, {{}, results.second, results.first}, {x, length, true});
  return results;
}

void detail::pool_moments(const Tensor& counts, const Tensor& means, const Tensor& vars, const Tensor& mean,
                          const Tensor& var, const Tensor& count) {
  const Tensor total = sum(counts), shifts = means - means[0];
  // As changes to the first row, which therefore stays exact if the others count for nothing.
  const Tensor shares = unsqueeze(counts / clamp_min(total, 1), 1), shift = sum(weigh(shares, shifts), 0);
  const Tensor growth = sum(weigh(shares, vars - vars[0] + square(shifts - shift)), 0);
  var.copy_(view(clamp_min(vars[0] + growth, 0), var.shape()));
  mean.copy_(view(means[0] + shift, mean.shape()));
  count.copy_(total);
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
