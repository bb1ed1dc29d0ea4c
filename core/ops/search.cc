// Ops that find positions.

#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "core/tensor/impl.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// The positions of a vector's true elements. It goes in pieces, since each needs room for all of its own.
Tensor true_positions(const Tensor& mask) {
  constexpr std::int64_t piece = 1 << 20;
  const Tensor room = allocate({std::min(mask.numel(), piece)}, DType::i64, mask.device());
  std::vector<Tensor> found = {narrow(room, 0, 0, 0)};
  for (std::int64_t start = 0, count = 0; start < mask.numel(); start += piece) {
    const Tensor part = contiguous(to(slice(mask, 0, {start, start + piece}), DType::boolean));
    submit(Nonzero{mask.device(), address_of(part), address_of(room), part.numel(), &count});
    if (mask.numel() <= piece) return narrow(room, 0, 0, count);
    if (count > 0) found.push_back(narrow(room, 0, 0, count) + start);
  }
  return cat(found);
}

/// The first `keep` positions of the sorted order along an axis.
Tensor first_in_order(const Tensor& x, int axis, std::int64_t keep, bool descending) {
  if (is_tapped())
    return tapped({basic::Order{axis, descending}, {x}}, [&] { return first_in_order(x, axis, keep, descending); });
  const NoGrad no_grad;
  const Tensor keys = contiguous(to(transpose(x, axis, -1), compute_type(x.dtype())));
  const Tensor positions = allocate(with_size(keys.shape(), x.dim() - 1, keep), DType::i64, x.device());
  const std::int64_t length = x.size(axis);
  if (positions.numel() > 0)
    submit(Sort{x.device(), address_of(keys), keys.dtype(), address_of(positions), x.numel() / length, length, keep,
                descending});
  return contiguous(transpose(positions, axis, -1));
}

}  // namespace

Tensor nonzero(const Tensor& x) {
  const Tensor positions = true_positions(flatten(detach(x)));
  Tensor coordinates = allocate({positions.numel(), x.dim()}, DType::i64, x.device());
  if (coordinates.numel() == 0) return coordinates;
  Unravel job = {x.device(), address_of(positions), address_of(coordinates), positions.numel(), x.dim(), {}};
  for (int axis = 1; axis < x.dim(); ++axis) job.sizes[axis] = Divisor(x.size(axis));
  submit(job);
  return coordinates;
}

Tensor argsort(const Tensor& x, int dim, SortOptions options) {
  const int axis = axis_of("argsort", dim, x.dim());
  return x.dim() == 0 ? zeros_like(x, {.dtype = DType::i64})
                      : first_in_order(x, axis, x.size(axis), options.descending);
}

ValuesAndIndices sort(const Tensor& x, int dim, SortOptions options) {
  const Tensor positions = argsort(x, dim, options);
  return {x.dim() == 0 ? clone(x) : gather(x, dim, positions), positions};
}

Tensor searchsorted(const Tensor& sorted, const Operand& values, SearchOptions options) {
  constexpr const char* op = "searchsorted";
  const Tensor given = values.tensor() != nullptr
                           ? beside(op, impl(sorted), detach(*values.tensor()))
                           : full({}, values.number(), {values.number().dtype(), sorted.device()});
  const Shape rows = axes_between(sorted.shape(), 0, sorted.dim() - 1);
  if (sorted.dim() == 0 || (sorted.dim() > 1 && (given.dim() != sorted.dim() || !starts_with(given.shape(), rows))))
    fail("{}: the sorted shape {} must be a vector, or differ from the values' {} only in its last axis", op,
         sorted.shape(), given.shape());
  if (sorted.numel() == 0 || given.numel() == 0) return zeros_like(given, {.dtype = DType::i64});
  const Operand both[] = {sorted, values};
  const DType common = result_type(both), wide = compute_type(common);
  const auto prepared = [&](const Tensor& x) {
    return contiguous(to(is_floating_point(common) ? to(x, common) : x, wide));
  };
  const Tensor keys = prepared(detach(sorted)), wanted = prepared(given);
  if (is_tapped())
    return tapped({basic::Search{options.right}, {keys, wanted}}, [&] { return searchsorted(keys, wanted, options); });
  Tensor positions = empty_like(given, {.dtype = DType::i64});
  submit(Search{keys.device(), address_of(keys), address_of(wanted), address_of(positions), rows.numel(), keys.size(-1),
                wanted.numel() / rows.numel(), options.right ? Search::Mode::after : Search::Mode::before, wide});
  return positions;
}

Tensor bucketize(const Tensor& values, const Tensor& boundaries, SearchOptions options) {
  if (boundaries.dim() != 1) fail("bucketize: the boundaries must be a vector, got shape {}", boundaries.shape());
  return searchsorted(boundaries, values, options);
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, int dim, TopKOptions options) {
  const int axis = axis_of("topk", dim, x.dim());
  if (x.dim() == 0 && (k == 0 || k == 1)) return sort(x, 0);
  if (x.dim() == 0) fail("topk: k is {} but there is one element", k);
  if (k < 0 || k > x.size(axis)) fail("topk: k is {} but axis {} has size {}", k, axis, x.size(axis));
  // `argmin` would not do, since it puts a NaN first.
  const Tensor positions =
      k == 1 && options.largest ? argmax(x, axis, {.keepdim = true}) : first_in_order(x, axis, k, options.largest);
  return {gather(x, axis, positions), positions};
}

}  // namespace sheaf
