#include "sheaf/ops/scans.h"

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// A shape as [outer, length, inner] around one axis.
Shape lines_along(const Shape& shape, int axis) {
  return {axes_between(shape, 0, axis).numel(), shape[axis], axes_between(shape, axis + 1, shape.size()).numel()};
}

/// `lines` is [outer, length, inner]. A long line goes in blocks, each then raised by the total of those before it.
/// That keeps a GPU busy and rounding errors small and, unlike CUB's scan, gives the same sums on every run.
Tensor running_sums(const Tensor& lines) {
  constexpr std::int64_t block = 256;
  const std::int64_t outer = lines.size(0), length = lines.size(1), inner = lines.size(2);
  if (length <= 4 * block) {
    const Tensor in = contiguous(lines);
    Tensor out = empty_like(in);
    if (in.numel() > 0) submit(Cumsum{in.device(), in.dtype(), address_of(in), address_of(out), outer, length, inner});
    return out;
  }
  const std::int64_t blocks = (length + block - 1) / block;
  const Tensor padded = cat({lines, zeros({outer, blocks * block - length, inner}, lines.options())}, 1);
  const Tensor sums = view(running_sums(view(padded, {outer * blocks, block, inner})), {outer, blocks, block, inner});
  narrow(sums, 1, 1, blocks - 1) += unsqueeze(running_sums(select(narrow(sums, 1, 0, blocks - 1), 2, -1)), 2);
  return contiguous(narrow(view(sums, padded.shape()), 1, 0, length));
}

}  // namespace

Tensor cumsum(const Tensor& x, int dim) {
  const Shape shape = x.dim() == 0 ? Shape{1} : x.shape();
  const int axis = wrap_dim("cumsum", dim, shape.size());
  const Tensor sums = running_sums(reshape(to(detach(x), compute_type(x.dtype())), lines_along(shape, axis)));
  Tensor result = to(view(sums, x.shape()), is_floating_point(x.dtype()) ? x.dtype() : DType::i64);
  if (wants_grad(x)) {
    record("cumsum", result, {x}, [axis](Backward& pass) {
      pass.give(0, pass.grad().dim() == 0 ? pass.grad() : flip(cumsum(flip(pass.grad(), axis), axis), axis));
    });
  }
  return result;
}

// By doubling the reach of each product in turn. Only multiplying keeps the gradient right at zeros.
Tensor cumprod(const Tensor& x, int dim) {
  const int axis = wrap_dim("cumprod", dim, std::max(x.dim(), 1));
  const std::int64_t length = x.dim() == 0 ? 1 : x.size(axis);
  Tensor products = clone(to(x, compute_type(x.dtype())));
  for (std::int64_t reach = 1; reach < length; reach *= 2) {
    const Tensor later = narrow(products, axis, reach, length - reach) * narrow(products, axis, 0, length - reach);
    products = cat({narrow(products, axis, 0, reach), later}, axis);
  }
  return to(products, is_floating_point(x.dtype()) ? x.dtype() : DType::i64);
}

Tensor prod(const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  const Tensor outline = sum(detach(x), dim ? Dims(*dim) : Dims(), options);
  if (x.numel() == 0) return ones_like(outline);
  const bool has_axis = dim && x.dim() > 0;
  return clone(reshape(select(cumprod(has_axis ? x : flatten(x), has_axis ? *dim : 0), has_axis ? *dim : 0, -1),
                       outline.shape()));
}

Advantages gae(const Tensor& reward, const Tensor& value, const Tensor& next_value, const Tensor& done,
               const Tensor& terminated, const GaeOptions& options) {
  require_floating_point("gae", value.dtype());
  if (!(options.gamma >= 0 && options.gamma <= 1 && options.lmbda >= 0 && options.lmbda <= 1)) {
    fail("gae: gamma and lmbda must be from 0 to 1, got {} and {}", options.gamma, options.lmbda);
  }
  const NoGrad no_grad;
  const auto prepared = [&](const char* name, const Tensor& x, DType dtype) {
    require_same_device("gae", impl(value), impl(x));
    if (x.shape() != value.shape()) fail("gae: {} has shape {} but value has {}", name, x.shape(), value.shape());
    if (dtype == DType::boolean && x.dtype() != dtype) fail("gae: {} must be bool, got {}", name, x.dtype());
    return contiguous(to(x, dtype));
  };
  const DType dtype = value.dtype();
  const Tensor inputs[] = {prepared("reward", reward, dtype), contiguous(value),
                           prepared("next_value", next_value, dtype), prepared("done", done, DType::boolean),
                           prepared("terminated", terminated, DType::boolean)};
  // With [environments, time], the default would quietly run along the environments.
  if (!options.time_dim && value.dim() > 1 && value.size(-1) != 1)
    fail("gae: shape {} does not end with 1, so say which axis is time with time_dim", value.shape());
  const Shape lines =
      lines_along(value.shape(), wrap_dim("gae", options.time_dim.value_or(value.dim() == 1 ? 0 : -2), value.dim()));

  Advantages results = {empty_like(value), empty_like(value)};
  if (value.numel() == 0) return results;
  submit(Gae{value.device(), dtype, address_of(inputs[0]), address_of(inputs[1]), address_of(inputs[2]),
             address_of(inputs[3]), address_of(inputs[4]), address_of(results.advantage),
             address_of(results.value_target), lines[0], lines[1], lines[2], options.gamma, options.lmbda});
  return results;
}

}  // namespace sheaf
