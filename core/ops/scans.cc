#include "sheaf/ops/scans.h"

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// A shape as [outer, length, inner] around one axis.
Shape lines_along(const Shape& shape, int axis) {
  return {axes_between(shape, 0, axis).numel(), shape[axis], axes_between(shape, axis + 1, shape.size()).numel()};
}

Tensor running_sums(const Tensor& x, const Shape& lines, bool starts_at_end) {
  const Tensor in = contiguous(to(detach(x), compute_type(x.dtype()))), out = empty_like(in);
  if (in.numel() > 0)
    submit(
        Cumsum{in.device(), in.dtype(), address_of(in), address_of(out), lines[0], lines[1], lines[2], starts_at_end});
  Tensor result = to(out, is_floating_point(x.dtype()) ? raised(x.dtype()) : DType::i64);
  if (!wants_grad(x)) return result;
  record("cumsum", result, {x}, Differentiable{[lines, starts_at_end](Backward& pass) {
           pass.give(0, running_sums(pass.grad(), lines, !starts_at_end));
         }});
  return result;
}

/// The running products of a contiguous `x` or, given theirs, its gradient.
Tensor running_products(const Tensor& x, const Shape& lines, const Tensor& grad = {}) {
  Tensor out = empty_like(x);
  const Tensor scratch = grad.defined() ? empty({x.numel(), 2}, {DType::i64, x.device()}) : Tensor();
  if (x.numel() > 0)
    submit(Cumprod{x.device(), x.dtype(), address_of(x), address_of(out), lines[0], lines[1], lines[2],
                   address_of(grad), address_of(scratch)});
  return out;
}

}  // namespace

Tensor cumsum(const Tensor& x, int dim) {
  if (is_tapped()) return tapped({basic::Cumsum{dim}, {x}}, [&] { return cumsum(x, dim); });
  const Shape lines = lines_along(x.dim() == 0 ? Shape{1} : x.shape(), axis_of("cumsum", dim, x.dim()));
  return running_sums(x, lines, false);
}

Tensor cumprod(const Tensor& x, int dim) {
  const Shape lines = lines_along(x.dim() == 0 ? Shape{1} : x.shape(), axis_of("cumprod", dim, x.dim()));
  const Tensor factors = contiguous(to(detach(x), compute_type(x.dtype()))), result = running_products(factors, lines);
  if (wants_grad(x)) {
    // A copy, so that `x` may change before the backward pass.
    record("cumprod", result, {x}, [lines, factors = Saved(clone(factors))](Backward& pass) {
      pass.give(0, running_products(pass.unpack(factors), lines, contiguous(pass.grad())));
    });
  }
  return to(result, is_floating_point(x.dtype()) ? raised(x.dtype()) : DType::i64);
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
  const DType dtype = raised(value.dtype());
  const Tensor inputs[] = {prepared("reward", reward, dtype), prepared("value", value, dtype),
                           prepared("next_value", next_value, dtype), prepared("done", done, DType::boolean),
                           prepared("terminated", terminated, DType::boolean)};
  // With [environments, time], the default would quietly run along the environments.
  if (!options.time_dim && value.dim() > 1 && value.size(-1) != 1)
    fail("gae: shape {} does not end with 1, so say which axis is time with time_dim", value.shape());
  const Shape lines =
      lines_along(value.shape(), wrap_dim("gae", options.time_dim.value_or(value.dim() == 1 ? 0 : -2), value.dim()));

  Advantages results = {empty_like(inputs[1]), empty_like(inputs[1])};
  if (value.numel() == 0) return results;
  submit(Gae{value.device(), dtype, address_of(inputs[0]), address_of(inputs[1]), address_of(inputs[2]),
             address_of(inputs[3]), address_of(inputs[4]), address_of(results.advantage),
             address_of(results.value_target), lines[0], lines[1], lines[2], options.gamma, options.lmbda});
  return results;
}

}  // namespace sheaf
