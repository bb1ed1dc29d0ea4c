// Ops that find positions.

#include <limits>

#include "core/base/axes.h"
#include "core/jobs/submit.h"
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

}  // namespace

Tensor nonzero(const Tensor& x) {
  Tensor rest = true_positions(flatten(detach(x))),
         coordinates = allocate({rest.numel(), x.dim()}, DType::i64, x.device());
  for (int axis = x.dim() - 1; axis >= 0; --axis) {
    select(coordinates, 1, axis).copy_(axis == 0 ? rest : remainder(rest, x.size(axis)));
    if (axis > 0) rest = floor_divide(rest, x.size(axis));
  }
  return coordinates;
}

Tensor argsort(const Tensor& x, int dim, SortOptions options) {
  const int axis = axis_of("argsort", dim, x.dim());
  if (x.dim() == 0 || x.numel() == 0) return zeros_like(x, {.dtype = DType::i64});
  const NoGrad no_grad;
  Tensor keys = to(transpose(x, axis, -1), compute_type(x.dtype()));
  keys = is_floating_point(x.dtype()) ? where(isnan(keys), std::numeric_limits<double>::quiet_NaN(), keys)
                                      : contiguous(keys);
  const Tensor positions = allocate(keys.shape(), DType::i64, x.device());
  const std::int64_t length = x.size(axis);
  submit(Sort{x.device(), address_of(keys), keys.dtype(), address_of(positions), x.numel() / length, length,
              options.descending});
  return contiguous(transpose(positions, axis, -1));
}

ValuesAndIndices sort(const Tensor& x, int dim, SortOptions options) {
  const Tensor positions = argsort(x, dim, options);
  return {x.dim() == 0 ? clone(x) : gather(x, dim, positions), positions};
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, int dim, TopKOptions options) {
  const int axis = axis_of("topk", dim, x.dim());
  if (x.dim() == 0 && (k == 0 || k == 1)) return sort(x, 0);
  if (x.dim() == 0) fail("topk: k is {} but there is one element", k);
  if (k < 0 || k > x.size(axis)) fail("topk: k is {} but axis {} has size {}", k, axis, x.size(axis));
  const Tensor positions = contiguous(narrow(argsort(x, axis, {.descending = options.largest}), axis, 0, k));
  return {gather(x, axis, positions), positions};
}

}  // namespace sheaf
