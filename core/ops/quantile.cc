#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// An f64 vector on `x`'s device.
Tensor checked_shares(const Tensor& x, const Operand& q) {
  if (q.tensor() == nullptr) {
    const auto share = q.number().as<double>();
    if (!(share >= 0 && share <= 1)) fail("quantile: q must be from 0 to 1, got {}", share);
    return full({1}, share, {DType::f64, x.device()});
  }
  if (q.tensor()->dim() > 1) fail("quantile: q must be a number or a vector, got shape {}", q.tensor()->shape());
  Tensor shares = flatten(to(beside("quantile", impl(x), *q.tensor()), DType::f64));
  check_bounds("quantile", to((shares >= 0) & (shares <= 1), DType::i32), 1, 1, "{0}: each q must be from 0 to 1");
  return shares;
}

}  // namespace

Tensor quantile(const Tensor& x, const Operand& q, std::optional<int> dim, const QuantileOptions& options) {
  require_floating_point("quantile", x.dtype());
  const std::string& way = options.interpolation;
  if (way != "linear" && way != "lower" && way != "higher" && way != "midpoint" && way != "nearest")
    fail(R"(quantile: the interpolation must be linear, lower, higher, midpoint or nearest, got "{}")", way);
  const int axis = dim ? axis_of("quantile", *dim, x.dim()) : 0;
  const bool is_whole = !dim || x.dim() == 0;
  const Tensor rows = is_whole ? flatten(x) : x;
  const std::int64_t length = rows.size(axis);
  if (length == 0) fail("quantile: there is nothing to choose from in shape {}", x.shape());
  const Tensor shares = checked_shares(x, q), order = argsort(rows, axis);
  Shape along = rows.shape(), kept = is_whole ? x.shape() : with_size(x.shape(), axis, 1);
  for (int i = 0; i < along.size(); ++i) along[i] = i == axis ? shares.numel() : 1;
  for (int i = 0; is_whole && i < kept.size(); ++i) kept[i] = 1;
  // A NaN sorts last, and then stands for every quantile of its row.
  const Tensor has_nan = isnan(gather(detach(rows), axis, narrow(order, axis, length - 1, 1)));
  const Tensor ranks = where(has_nan, length - 1, view(shares * (length - 1), along));
  const auto at = [&](const Tensor& rank) { return gather(rows, axis, gather(order, axis, to(rank, DType::i64))); };
  Tensor result;
  if (way == "linear" || way == "midpoint") {
    const Tensor below = floor(detach(ranks)), low = widened(at(below)), high = widened(at(ceil(detach(ranks))));
    result = way == "linear" ? lerp(low, high, to(ranks - below, low.dtype())) : lerp(low, high, 0.5);
  } else {
    result = at(way == "lower" ? floor(detach(ranks)) : (way == "higher" ? ceil(detach(ranks)) : round(detach(ranks))));
  }
  Shape shape = options.keepdim ? kept : without_axis(rows.shape(), axis);
  if (q.tensor() != nullptr && q.tensor()->dim() == 1) {
    shape = with_axis(shape, 0, shares.numel());
    for (int i = axis; i > 0; --i) result = transpose(result, i, i - 1);
  }
  return view(contiguous(to(result, raised(x.dtype()))), shape);
}

}  // namespace sheaf
