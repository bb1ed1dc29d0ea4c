// BatchNorm and GroupNorm see their input as [batch, groups, channels of a group, positions], in which the weight is
// the same along any row of positions. They read it once for the statistics and once to apply them, and likewise for
// the gradient. All else is arithmetic on a few numbers for each row.

#include <algorithm>
#include <tuple>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/kernels/convert.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/moments.h"
#include "core/ops/rows.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

constexpr int batch_axis = 0, channel_axis = 2, position_axis = 3;

/// What the statistics are taken over, besides the positions. Given ones have no share in the input's gradient.
enum class Statistics : std::uint8_t { of_batch, of_group, given };

Dims axes_of(Statistics statistics) {
  return {statistics == Statistics::of_group ? channel_axis : batch_axis, position_axis};
}

Shape grouped(const Shape& shape, std::int64_t groups) {
  return {shape[0], groups, shape[1] / groups, axes_between(shape, 2, shape.size()).numel()};
}

/// Whether rows of positions are too short to be worth taking one by one.
bool has_short_rows(const Shape& shape) {
  return shape[position_axis] < std::min<std::int64_t>(16 * shape[batch_axis], 128);
}

/// A value for each channel, in the form in which a kernel over `x` reads it best.
Tensor spread_over(const Tensor& x, const Tensor& values) {
  if (!values.defined() || !x.device().is_cpu() || !has_short_rows(x.shape())) return values;
  return contiguous(expand(detach(values), with_size(values.shape(), position_axis, x.size(position_axis))));
}

/// Over the batch. The variance is f64, since it may not fit `x`'s type.
TensorPair batch_moments(const Tensor& x) {
  const int axis = has_short_rows(x.shape()) ? batch_axis : position_axis, other = batch_axis + position_axis - axis;
  const auto [means, deviations] = mean_and_deviation(x, axis, compute_type(x.dtype()));
  const Tensor variances = square(to(deviations, DType::f64));
  if (x.size(other) == 1) return {means, variances};
  const auto [overall, between] = mean_and_deviation(means, other, DType::f64);
  return {to(overall, means.dtype()), mean(variances, other, {.keepdim = true}) + square(between)};
}

struct ChannelNormRule {
  static constexpr bool is_differentiable = true;

  Statistics statistics;
  double eps;
  Saved input, saved_mean, saved_inverse, weight;

  void operator()(Backward& pass) const {
    if (pass.creates_graph()) return give_with_history(pass);
    const Tensor &x = pass.unpack(input), &g = pass.grad(), &w = pass.unpack(weight);
    const Tensor centre = spread_over(x, pass.unpack(saved_mean)), inverse = spread_over(x, pass.unpack(saved_inverse));
    const bool are_own = statistics != Statistics::given;
    Tensor plain, along;
    if (are_own || pass.needs(1) || pass.needs(2)) std::tie(plain, along) = sums(g, x, centre, inverse);
    const auto share = [&](const Tensor& total) {
      if (!are_own) return Tensor();
      const Tensor terms = weigh(total, or_else(w, 1));
      if (statistics == Statistics::of_group)
        return mean(terms, channel_axis, {.keepdim = true}) / x.size(position_axis);
      return spread_over(x, terms / (x.size(batch_axis) * x.size(position_axis)));
    };
    pass.overwrite(0, [&](const Tensor& out) {
      run_fused(FusedOp::normalize_grad, {out},
                {g, x, centre, inverse, or_else(spread_over(x, w), 1), share(plain), share(along)});
    });
    pass.give(1, along);
    pass.give(2, plain);
  }

  /// Of the gradient, by itself and times `x` standardised: for each channel, and in a GroupNorm for each sample too.
  TensorPair sums(const Tensor& g, const Tensor& x, const Tensor& centre, const Tensor& inverse) const {
    const DType wide = centre.dtype();
    const Dims axes = statistics == Statistics::of_group ? Dims(position_axis) : axes_of(statistics);
    Tensor plain, along;
    if (has_short_rows(x.shape()) || !suits_rows(x, position_axis)) {
      plain = to(g, wide), along = empty_like(plain);
      run_fused(FusedOp::normalize_terms, {along}, {g, x, centre, inverse});
    } else {
      plain = allocate_for_rows(x, position_axis, wide), along = empty_like(plain);
      run_rows({RowOp::normalize_sums, position_axis, wide}, {plain, along}, {g, x, centre, inverse});
      if (statistics == Statistics::of_group) return {plain, along};
    }
    return {sum(plain, axes, {.keepdim = true}), sum(along, axes, {.keepdim = true})};
  }

  void give_with_history(Backward& pass) const {
    const Tensor &centre = pass.unpack(saved_mean), any_bias = zeros(pass.input(2).shape, centre.options());
    const bool are_own = statistics != Statistics::given;
    const auto mean_of = [&](const Tensor& x) { return mean(x, axes_of(statistics), {.keepdim = true}); };
    pass.give_by_definition({pass.unpack(input), pass.unpack(weight), any_bias}, [&](const std::vector<Tensor>& in) {
      const Tensor x = widened(in[0]), deviations = x - (are_own ? mean_of(x) : centre);
      const Tensor inverse = are_own ? rsqrt(mean_of(square(deviations)) + eps) : pass.unpack(saved_inverse);
      return std::vector{deviations * (inverse * or_else(in[1], 1)) + in[2]};
    });
  }
};

/// The mean is in the compute type, and the variance in f64.
Tensor apply_statistics(const Tensor& x, Statistics statistics, const Tensor& mean, const Tensor& var,
                        const Tensor& weight, const Tensor& bias, double eps) {
  const auto by_channel = [&](const Tensor& p) {
    return p.defined() ? reshape(p, {1, x.size(1), x.size(channel_axis), 1}) : p;
  };
  const Tensor w = by_channel(weight), b = by_channel(bias), inverse = to(rsqrt(var + eps), mean.dtype());
  Tensor result = empty_like(x);
  run_fused(FusedOp::normalize, {result},
            {x, spread_over(x, mean), spread_over(x, w.defined() ? inverse * detach(w) : inverse), spread_over(x, b)});
  if (wants_grad(x, w, b)) {
    record(statistics == Statistics::of_group ? "GroupNorm" : "BatchNorm", result, {x, w, b},
           ChannelNormRule{statistics, eps, Saved(x), Saved(mean), Saved(inverse), Saved(w)});
  }
  return result;
}

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  const Shape shape = grouped(x.shape(), groups), each = {groups, shape[channel_axis] * shape[position_axis]};
  const Tensor rows = reshape(x, with_axis(each, 0, shape[batch_axis]));
  if (has_short_rows(shape)) {
    // Then it is a LayerNorm of each group, with a channel's weight repeated for each position.
    const auto repeated = [&](const Tensor& p) {
      return p.defined() ? reshape(expand(unsqueeze(p, 1), {-1, shape[position_axis]}), each) : p;
    };
    return view(layer_norm(rows, repeated(weight), repeated(bias), eps), x.shape());
  }
  const auto [mean, deviation] = mean_and_deviation(unsqueeze(detach(rows), 2), position_axis, compute_type(x.dtype()));
  return view(apply_statistics(view(rows, shape), Statistics::of_group, mean, square(to(deviation, DType::f64)), weight,
                               bias, eps),
              x.shape());
}

Tensor batch_norm(const Tensor& x, Tensor& mean, Tensor& var, const Tensor& weight, const Tensor& bias, double eps) {
  const Tensor parts = reshape(x, grouped(x.shape(), x.size(1)));
  const Statistics statistics = mean.defined() ? Statistics::given : Statistics::of_batch;
  if (!mean.defined()) std::tie(mean, var) = batch_moments(parts), mean = flatten(mean), var = flatten(var);
  // Running statistics may well change before the backward pass.
  const Tensor centre = statistics == Statistics::given && wants_grad(x, weight, bias) ? clone(mean) : mean;
  const Shape channels = {1, x.size(1), 1, 1};
  return view(apply_statistics(parts, statistics, reshape(to(centre, compute_type(x.dtype())), channels),
                               reshape(to(var, DType::f64), channels), weight, bias, eps),
              x.shape());
}

}  // namespace sheaf::detail
