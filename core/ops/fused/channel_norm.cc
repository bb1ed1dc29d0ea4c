// BatchNorm and GroupNorm. Both see their input as [batch, groups, channels of a group, positions], in which the weight
// is the same along any row of positions. So the input is read once for the statistics and once to apply them, and so
// is it for the gradient. All else is arithmetic on a few numbers for each row.

#include <algorithm>
#include <tuple>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/moments.h"
#include "core/ops/rows.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

constexpr int batch_axis = 0, channel_axis = 2, position_axis = 3;

/// What the statistics are taken over.
enum class Over : std::uint8_t { batch, group, nothing };

Shape grouped(const Shape& shape, std::int64_t groups) {
  return {shape[0], groups, groups > 0 ? shape[1] / groups : 1, axes_between(shape, 2, shape.size()).numel()};
}

/// The axis of the first round of sums. Short rows of positions would leave too much for the second.
int row_axis(const Tensor& x, Over over) {
  return over != Over::group && x.size(position_axis) < std::min<std::int64_t>(x.size(batch_axis), 64) ? batch_axis
                                                                                                       : position_axis;
}

Dims axes_of(Over over) { return {over == Over::group ? channel_axis : batch_axis, position_axis}; }

Tensor sums_over(const Tensor& x, const Dims& axes) {
  const auto is_single = [&](std::int64_t axis) { return x.size(static_cast<int>(axis)) == 1; };
  return std::ranges::all_of(axes.list(), is_single) ? x : sum(x, axes, {.keepdim = true});
}

struct ChannelNormRule {
  static constexpr bool is_differentiable = true;

  Over over;
  double eps;
  Saved input, centre, inverse_spread, weight;

  void operator()(Backward& pass) const {
    const Tensor &x = pass.unpack(input), &mean = pass.unpack(centre), &inverse = pass.unpack(inverse_spread),
                 &w = pass.unpack(weight), &g = pass.grad();
    if (pass.creates_graph()) {
      const Tensor any_bias = zeros(pass.input(2).shape, mean.options());
      return pass.give_by_definition({x, w, any_bias}, [&](const std::vector<Tensor>& in) {
        return std::vector{definition(widened(in[0]), mean, inverse) * or_else(in[1], 1) + in[2]};
      });
    }
    Tensor plain, along;
    if (over != Over::nothing || pass.needs(1) || pass.needs(2)) std::tie(plain, along) = sums(g, x, mean, inverse);
    if (pass.needs(0)) {
      const auto share = [&](const Tensor& total) {
        const double count = static_cast<double>(x.numel()) / static_cast<double>(mean.numel());
        return sums_over(w.defined() ? weigh(total, w) : total, axes_of(over)) / count;
      };
      const Tensor first = over == Over::nothing ? Tensor() : share(plain),
                   second = over == Over::nothing ? Tensor() : share(along);
      pass.overwrite(0, [&](const Tensor& out) {
        run_fused(FusedOp::normalize_grad, {out}, {g, x, mean, inverse, or_else(w, 1), first, second});
      });
    }
    pass.give(1, along);
    pass.give(2, plain);
  }

  /// Of the gradient by itself and times `x` standardised, for each channel, and in a GroupNorm for each sample too.
  TensorPair sums(const Tensor& g, const Tensor& x, const Tensor& mean, const Tensor& inverse) const {
    const int axis = row_axis(x, over);
    const Dims axes = over == Over::group ? Dims(position_axis) : axes_of(over);
    if (!suits_rows(x, axis) || x.size(axis) == 1)
      return {sums_over(widened(g), axes), sums_over(weigh(g, (x - mean) * inverse), axes)};
    const Tensor plain = allocate_for_rows(x, axis, mean.dtype()), along = empty_like(plain);
    run_rows({RowOp::normalize_sums, axis, mean.dtype()}, {plain, along}, {g, x, mean, inverse});
    return {sums_over(plain, axes), sums_over(along, axes)};
  }

  Tensor definition(const Tensor& x, const Tensor& saved_mean, const Tensor& saved_inverse) const {
    if (over == Over::nothing) return (x - saved_mean) * saved_inverse;
    const Tensor deviations = x - sheaf::mean(x, axes_of(over), {.keepdim = true});
    return deviations * rsqrt(sheaf::mean(square(deviations), axes_of(over), {.keepdim = true}) + eps);
  }
};

/// `x` is grouped, and the statistics broadcast to it. The variance is f64, since it may not fit `x`'s type.
Tensor apply_statistics(const char* op, const Tensor& x, Over over, const Tensor& mean, const Tensor& var,
                        const Tensor& weight, const Tensor& bias, double eps) {
  const auto by_channel = [&](const Tensor& p) {
    return p.defined() ? reshape(p, {1, x.size(1), x.size(channel_axis), 1}) : p;
  };
  const Tensor w = by_channel(weight), b = by_channel(bias), inverse = to(rsqrt(var + eps), mean.dtype());
  Tensor result = empty_like(x);
  run_fused(FusedOp::normalize, {result}, {x, mean, w.defined() ? inverse * detach(w) : inverse, b});
  if (wants_grad(x, w, b))
    record(op, result, {x, w, b}, ChannelNormRule{over, eps, Saved(x), Saved(mean), Saved(inverse), Saved(w)});
  return result;
}

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  const Shape shape = grouped(x.shape(), groups);
  const Tensor parts = reshape(contiguous(x), shape),
               rows = view(detach(parts), {shape[0], groups, 1, shape[2] * shape[3]});
  const auto [mean, deviation] = mean_and_deviation(rows, position_axis, compute_type(x.dtype()));
  return view(
      apply_statistics("GroupNorm", parts, Over::group, mean, square(to(deviation, DType::f64)), weight, bias, eps),
      x.shape());
}

Tensor batch_norm(const Tensor& x, Tensor& mean, Tensor& var, const Tensor& weight, const Tensor& bias, double eps) {
  const Tensor parts = reshape(x, grouped(x.shape(), x.size(1)));
  const DType wide = compute_type(x.dtype());
  const Over over = mean.defined() ? Over::nothing : Over::batch;
  if (over == Over::batch) {
    const int axis = row_axis(parts, over), other = batch_axis + position_axis - axis;
    std::tie(mean, var) = mean_and_deviation(parts, axis, wide);
    var = square(to(var, DType::f64));
    if (parts.size(other) != 1) {
      const auto [overall, between] = mean_and_deviation(mean, other, DType::f64);
      mean = to(overall, wide);
      var = sheaf::mean(var, other, {.keepdim = true}) + square(between);
    }
    mean = flatten(mean), var = flatten(var);
  }
  const Shape channels = {1, x.size(1), 1, 1};
  // Running statistics may well change before the backward pass.
  const Tensor centre = over == Over::nothing && wants_grad(x, weight, bias) ? clone(mean) : mean;
  return view(apply_statistics("BatchNorm", parts, over, reshape(to(centre, wide), channels),
                               reshape(to(var, DType::f64), channels), weight, bias, eps),
              x.shape());
}

}  // namespace sheaf::detail
