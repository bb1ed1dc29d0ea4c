// Ops that find positions.

#include <limits>

#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/tensor/impl.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

Tensor nonzero(const Tensor& x) {
  const Device device = x.device();
  const Tensor mask = contiguous(to(x, DType::boolean)), flat = allocate({x.numel()}, DType::i64, device);
  std::int64_t count = 0;
  if (x.numel() > 0) submit(Nonzero{device, address_of(mask), address_of(flat), x.numel(), &count});
  Tensor coordinates = allocate({count, x.dim()}, DType::i64, device), rest = narrow(flat, 0, 0, count);
  for (int axis = x.dim() - 1; axis >= 0; --axis) {
    select(coordinates, 1, axis).copy_(axis == 0 ? rest : remainder(rest, x.size(axis)));
    if (axis > 0) rest = floor_divide(rest, x.size(axis));
  }
  return coordinates;
}

Tensor argsort(const Tensor& x, int dim, SortOptions options) {
  const int axis = wrap_dim("argsort", dim, std::max(x.dim(), 1));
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
  const int axis = wrap_dim("topk", dim, x.dim());
  if (k < 0 || k > x.size(axis)) fail("topk: k is {} but axis {} has size {}", k, axis, x.size(axis));
  const Tensor positions = contiguous(narrow(argsort(x, axis, {.descending = options.largest}), axis, 0, k));
  return {gather(x, axis, positions), positions};
}

}  // namespace sheaf
