#include "sheaf/ops/reductions.h"

#include <cmath>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/kernels/convert.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/rows.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Shows the gradient of a reduction's result at every element that went into it.
Tensor spread(const Tensor& grad, const Shape& kept, const Shape& shape) { return expand(reshape(grad, kept), shape); }

Tensor extreme(const char* name, ReduceOp op, const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Reduced axes(name, x.shape(), dims, options.keepdim);
  Tensor result = reduce(op, x, axes, x.dtype());
  if (wants_grad(x)) {
    record(name, result, {x},
           Differentiable{[dims, kept = axes.kept, x = Saved(x), result = Saved(result)](Backward& pass) {
             const Tensor& input = pass.unpack(x);
             const Tensor is_chosen = (input == reshape(pass.unpack(result), kept)) | isnan(input);
             pass.give(0, where(is_chosen, reshape(pass.grad(), kept) / sum(is_chosen, dims, {.keepdim = true}), 0));
           }});
  }
  return result;
}

Tensor position_of(const char* name, ReduceOp op, const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  return reduce(op, x, Reduced(name, x.shape(), dim ? Dims(*dim) : Dims(), options.keepdim), DType::i64);
}

ValuesAndIndices values_at(const Tensor& x, int dim, const Tensor& positions, ReduceOptions options) {
  if (x.dim() == 0) return {clone(x), positions};
  const Tensor values = gather(x, dim, positions);
  return options.keepdim ? ValuesAndIndices{values, positions}
                         : ValuesAndIndices{squeeze(values, dim), squeeze(positions, dim)};
}

Tensor quantify(const char* name, ReduceOp op, const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Reduced axes(name, x.shape(), dims, options.keepdim);
  if (axes.length == 0) return full(axes.result, op == ReduceOp::min, {.device = x.device()});
  return reduce(op, to(x, DType::boolean), axes, DType::boolean);
}

/// In f64. The powers are of each element over the largest, so that they stay in range.
Tensor power_norm(const Tensor& x, const Reduced& axes, double p) {
  const Tensor sizes = abs(to(detach(x), DType::f64));
  if (x.numel() == 0) return reduce(ReduceOp::sum, sizes, axes, DType::f64);
  const Tensor peak = reduce(ReduceOp::max, sizes, axes, DType::f64), unit = where(isfinite(peak), peak, 1);
  return unit * pow(reduce(ReduceOp::sum, pow(share_of(sizes, view(unit, axes.kept)), p), axes, DType::f64), 1 / p);
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Reduced axes("sum", impl(x).shape, dims, options.keepdim);
  Tensor result = reduce(ReduceOp::sum, x, axes, is_floating_point(x.dtype()) ? raised(x.dtype()) : DType::i64);
  if (wants_grad(x)) {
    record("sum", result, {x}, Differentiable{[kept = axes.kept](Backward& pass) {
             pass.give(0, spread(pass.grad(), kept, pass.input(0).shape));
           }});
  }
  return result;
}

Tensor mean(const Tensor& x, const Dims& dims, ReduceOptions options) {
  require_floating_point("mean", x.dtype());
  const Reduced axes("mean", impl(x).shape, dims, options.keepdim);
  Tensor result = reduce(ReduceOp::sum, x, axes, x.dtype(), static_cast<double>(axes.length));
  if (wants_grad(x)) {
    record("mean", result, {x}, Differentiable{[kept = axes.kept, length = axes.length](Backward& pass) {
             pass.give(0, spread(pass.grad() / length, kept, pass.input(0).shape));
           }});
  }
  return result;
}

Tensor prod(const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  const Dims dims = dim ? Dims(*dim) : Dims();
  const Reduced axes("prod", x.shape(), dims, options.keepdim);
  if (x.numel() == 0) return sum(x, dims, options) + 1;
  const DType wide = compute_type(x.dtype());
  if (!wants_grad(x))
    return reduce(ReduceOp::product, to(x, wide), axes, is_floating_point(wide) ? raised(x.dtype()) : wide);

  const auto [rows, axis] = AsRows(x, axes);
  // The gradient below divides a product that has a wider range than x, and there is none for f64.
  if (wide == DType::f64) return clone(reshape(select(cumprod(rows, axis), axis, -1), axes.result));
  // A copy, so that `x` may change before the backward pass.
  const Tensor factors = clone(to(detach(rows), wide));
  const Tensor result = reduce(ReduceOp::product, factors, Reduced("prod", rows.shape(), axis, true), wide);
  record("prod", result, {rows}, [axis = axis, factors = Saved(factors)](Backward& pass) {
    const Tensor &given = pass.unpack(factors), unit = map(MapOp::nan_to_num, {given, 1, 1});
    const Tensor usual = where(given == 0, 1, where(isfinite(given), given, unit));
    const Tensor product = reduce(ReduceOp::product, usual, Reduced("prod", usual.shape(), axis, true), DType::f64);
    pass.overwrite(0, [&](const Tensor& out) {
      run_rows({RowOp::prod_grad, axis, DType::f64}, {out}, {given, usual, product, pass.grad()});
    });
  });
  return to(view(result, axes.result), raised(x.dtype()));
}

Tensor detail::sum_of_squares(const char* op, const Tensor& x, double divisor) {
  Tensor result = reduce(ReduceOp::sum_squares, x, Reduced(op, x.shape(), {}, false), x.dtype(), divisor);
  if (wants_grad(x)) {
    record(op, result, {x}, Differentiable{[divisor, x = Saved(x)](Backward& pass) {
             pass.give(0, map(MapOp::square_grad,
                              {divisor == 1 ? pass.grad() : pass.grad() / divisor, pass.as_input(0, pass.unpack(x))}));
           }});
  }
  return result;
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  require_floating_point("norm", x.dtype());
  const double p = options.p;
  if (!(p > 0)) fail("norm: p must be positive, got {}", p);
  if (std::isinf(p)) return amax(abs(raised(x)), options.dim, {options.keepdim});
  if (p == 1) return sum(abs(x), options.dim, {options.keepdim});
  const Reduced axes("norm", x.shape(), options.dim, options.keepdim);
  const Tensor result = to(p == 2 ? sqrt(reduce(ReduceOp::sum_squares, x, axes, DType::f64)) : power_norm(x, axes, p),
                           compute_type(x.dtype()));
  if (wants_grad(x)) {
    record("norm", result, {x},
           Differentiable{[p, kept = axes.kept, x = Saved(x), result = Saved(result)](Backward& pass) {
             Tensor size = reshape(pass.as_output(0, pass.unpack(result)), kept);
             // So that at 0 the gradient's own gradient is 0 too.
             if (pass.creates_graph()) size = where(size == 0, INFINITY, size);
             const Tensor ratio = share_of(pass.as_input(0, pass.unpack(x)), size);
             const Tensor slope = p == 2 ? ratio : sign(ratio) * pow(where(ratio == 0, 1, abs(ratio)), p - 1);
             pass.give(0, weigh(reshape(pass.grad(), kept), slope));
           }});
  }
  return to(result, raised(x.dtype()));
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  require_floating_point("normalize", x.dtype());
  const Tensor wide = widened(x);
  return to(wide / clamp_min(norm(wide, {options.p, options.dim, true}), options.eps), raised(x.dtype()));
}

Tensor amax(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return extreme("amax", ReduceOp::max, x, dims, options);
}

Tensor amin(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return extreme("amin", ReduceOp::min, x, dims, options);
}

Tensor max(const Tensor& x) { return extreme("max", ReduceOp::max, x, {}, {}); }

Tensor min(const Tensor& x) { return extreme("min", ReduceOp::min, x, {}, {}); }

Tensor max(const Tensor& a, const Tensor& b) { return maximum(a, b); }
Tensor min(const Tensor& a, const Tensor& b) { return minimum(a, b); }

ValuesAndIndices max(const Tensor& x, int dim, ReduceOptions options) {
  return values_at(x, dim, position_of("max", ReduceOp::argmax, x, dim, {.keepdim = true}), options);
}

ValuesAndIndices min(const Tensor& x, int dim, ReduceOptions options) {
  return values_at(x, dim, position_of("min", ReduceOp::argmin, x, dim, {.keepdim = true}), options);
}

Tensor argmax(const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  return position_of("argmax", ReduceOp::argmax, x, dim, options);
}

Tensor argmin(const Tensor& x, std::optional<int> dim, ReduceOptions options) {
  return position_of("argmin", ReduceOp::argmin, x, dim, options);
}

Tensor all(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return quantify("all", ReduceOp::min, x, dims, options);
}

Tensor any(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return quantify("any", ReduceOp::max, x, dims, options);
}

bool equal(const Tensor& a, const Tensor& b) { return a.shape() == b.shape() && all(a == b).item<bool>(); }

bool allclose(const Tensor& a, const Tensor& b, ToleranceOptions options) {
  const NoGrad no_grad;
  const Tensor x = to(a, DType::f64), y = to(b, DType::f64);
  const Tensor are_finite = isfinite(x) & isfinite(y), finite_y = where(are_finite, y, 0);
  const Tensor distance = abs(where(are_finite, x, 0) - finite_y);
  Tensor is_close = (x == y) | (are_finite & (distance <= options.atol + options.rtol * abs(finite_y)));
  if (options.equal_nan) is_close = is_close | (isnan(x) & isnan(y));
  return all(is_close).item<bool>();
}

}  // namespace sheaf
