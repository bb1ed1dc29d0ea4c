#include "sheaf/ops/scans.h"

#include <cmath>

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

Tensor sums_in_order(const Tensor& lines) {
  const Tensor in = contiguous(lines);
  Tensor out = empty_like(in);
  if (in.numel() > 0)
    submit(Cumsum{in.device(), in.dtype(), address_of(in), address_of(out), in.size(0), in.size(1), in.size(2)});
  return out;
}

/// `lines` is [outer, length, inner]. A long line goes in blocks, each then raised by the total of those before it.
/// That keeps a GPU busy and, unlike CUB's scan, gives the same sums on every run. With two levels and no more, a block
/// starts exactly where the last one ended, so the sums of positive terms never fall.
Tensor running_sums(const Tensor& lines) {
  const std::int64_t outer = lines.size(0), length = lines.size(1), inner = lines.size(2);
  if (length <= 1024) return sums_in_order(lines);
  const auto block = static_cast<std::int64_t>(std::sqrt(length)), blocks = (length + block - 1) / block;
  const DType wide = is_floating_point(lines.dtype()) ? DType::f64 : DType::i64;
  const Tensor padded = cat({lines, zeros({outer, blocks * block - length, inner}, {wide, lines.device()})}, 1);
  const Tensor sums = view(sums_in_order(view(padded, {outer * blocks, block, inner})), {outer, blocks, block, inner});
  narrow(sums, 1, 1, blocks - 1) += unsqueeze(sums_in_order(select(narrow(sums, 1, 0, blocks - 1), 2, -1)), 2);
  return contiguous(narrow(view(sums, padded.shape()), 1, 0, length));
}

/// By doubling the reach of each product in turn. Only multiplying keeps the gradient right at zeros.
Tensor running_products(Tensor products, int axis) {
  for (std::int64_t reach = 1, length = products.size(axis); reach < length; reach *= 2) {
    const Tensor later = narrow(products, axis, reach, length - reach) * narrow(products, axis, 0, length - reach);
    products = cat({narrow(products, axis, 0, reach), later}, axis);
  }
  return products;
}

/// `x * 2^exponents`. In two steps, since the power alone may be out of range.
Tensor scaled(const Tensor& x, const Tensor& exponents) {
  const Tensor bounded = clamp(exponents, -2046, 2046), half = floor(bounded * 0.5);
  return x * pow(2, half) * pow(2, bounded - half);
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

Tensor cumprod(const Tensor& x, int dim) {
  const int axis = axis_of("cumprod", dim, x.dim());
  if (x.numel() <= 1) return clone(is_floating_point(x.dtype()) ? x : to(x, DType::i64));
  if (!is_floating_point(x.dtype())) return running_products(clone(to(x, DType::i64)), axis);
  // Powers of two are taken out, which is exact, such that every run of factors has a product near 1. Then only a
  // result can overflow, and nothing on the way to it.
  const Tensor wide = to(x, DType::f64), sizes = abs(detach(wide));
  const Tensor exponents = round(cumsum(log2(where(isfinite(sizes) & (sizes > 0), sizes, 1)), axis));
  const Tensor before =
      cat({zeros_like(narrow(exponents, axis, 0, 1)), narrow(exponents, axis, 0, x.size(axis) - 1)}, axis);
  return to(scaled(running_products(scaled(wide, before - exponents), axis), exponents), x.dtype());
}

Tensor prod(const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  const Dims dims = dim ? Dims(*dim) : Dims();
  if (x.numel() == 0) return sum(x, dims, options) + 1;
  const bool has_axis = dim && x.dim() > 0;
  const Tensor last = select(cumprod(has_axis ? x : flatten(x), has_axis ? *dim : 0), has_axis ? *dim : 0, -1);
  return clone(reshape(last, argmax(x, dim, options).shape()));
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
    if (x.shape() != value.shape()) {
      fail("gae: {} has shape {} but value has {}; give all five one shape, and say which axis is time with time_dim",
           name, x.shape(), value.shape());
    }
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
