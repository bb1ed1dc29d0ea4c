#include "sheaf/ops/reductions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// The axes that a reduction removes from a shape.
struct Reduced {
  Reduced(const char* name, const Shape& shape, const Dims& dims, bool keepdim) : op(name), kept(shape) {
    if (dims.list().empty()) mask = (1U << shape.size()) - 1;
    for (const std::int64_t dim : dims.list()) {
      const int axis = axis_of(op, dim, shape.size());
      if (has(axis)) fail("{}: {} names axis {} twice", op, dims.list(), axis);
      if (!shape.empty()) mask |= 1U << axis;
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (has(axis)) length *= std::exchange(kept[axis], 1);
      if (keepdim || !has(axis)) result.push_back(kept[axis]);
    }
  }

  bool has(int axis) const { return (mask >> axis & 1) != 0; }

  const char* op;
  unsigned mask = 0;
  /// The result's shape with the reduced axes kept, and as the caller asked for it.
  Shape kept, result;
  /// Elements that go into each one of the result.
  std::int64_t length = 1;
};

/// Runs the kernel, and records nothing.
Tensor reduce(ReduceOp op, const Tensor& x, const Reduced& axes, DType dtype, double divisor = 1) {
  const TensorImpl* in = &impl(x);
  Tensor result = allocate(axes.result, dtype, in->device);
  const TensorImpl& out = impl(result);
  if (axes.length == 0 && op != ReduceOp::sum && op != ReduceOp::sum_squares) {
    fail("{}: there is nothing to choose from in shape {}", axes.op, in->shape);
  }
  if (axes.length == 0) divisor == 1 ? result.zero_() : result.zero_().div_(divisor);
  if (axes.length == 0 || out.numel == 0) return result;

  // The kernel takes [outer, length, inner]. Anything else is first copied with the reduced axes last.
  const unsigned run = axes.mask >> std::countr_zero(axes.mask | 1U << max_rank);
  std::int64_t inner = 1;
  Tensor packed;
  if (in->is_contiguous && (run & (run + 1)) == 0) {
    for (int axis = in->rank() - 1; axis >= 0 && !axes.has(axis); --axis) inner *= in->shape[axis];
  } else {
    Shape order;
    for (const bool is_reduced : {false, true}) {
      for (int axis = 0; axis < in->rank(); ++axis) {
        if (axes.has(axis) == is_reduced) order.push_back(axis);
      }
    }
    const NoGrad no_grad;
    packed = contiguous(permute(x, order));
    in = &impl(packed);
  }
  submit(Reduce{op, in->device, in->address(), in->dtype, out.address(), dtype, out.numel / inner, axes.length, inner,
                divisor});
  return result;
}

/// Shows the gradient of a reduction's result at every element that went into it.
Tensor spread(const Tensor& grad, const Shape& kept, const Shape& shape) { return expand(reshape(grad, kept), shape); }

Tensor extreme(const char* name, ReduceOp op, const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Reduced axes(name, x.shape(), dims, options.keepdim);
  Tensor result = reduce(op, x, axes, x.dtype());
  if (wants_grad(x)) {
    record(name, result, {x}, [dims, kept = axes.kept, x = Saved(x), result = Saved(result)](Backward& pass) {
      const Tensor& input = pass.unpack(x);
      const Tensor is_chosen = (input == reshape(pass.unpack(result), kept)) | isnan(input);
      pass.give(0, where(is_chosen, reshape(pass.grad(), kept) / sum(is_chosen, dims, {.keepdim = true}), 0));
    });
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

/// The mean of what `op` sums, with the reduced axes kept.
Tensor kept_mean(ReduceOp op, const Tensor& x, Reduced axes, DType dtype) {
  axes.result = axes.kept;
  return reduce(op, x, axes, dtype, static_cast<double>(axes.length));
}

/// `x` minus its mean, in the compute type. The second round removes what the first mean lost to rounding, which is
/// all that is left of values that lie close together and far from zero.
Tensor centred(const Tensor& x, const Reduced& axes) {
  const DType wide = compute_type(x.dtype());
  const Tensor rough = to(detach(x), wide) - kept_mean(ReduceOp::sum, x, axes, wide);
  return rough.sub_(kept_mean(ReduceOp::sum, rough, axes, wide));
}

/// `a / b`, but 0 wherever `a` is.
Tensor share_of(const Tensor& a, const Tensor& b) { return map(MapOp::numerator_grad, {a, b}); }

/// In f64. The powers are of each element over the largest, so that they stay in range.
Tensor power_norm(const Tensor& x, const Reduced& axes, double p) {
  const Tensor sizes = abs(to(detach(x), DType::f64));
  if (x.numel() == 0) return reduce(ReduceOp::sum, sizes, axes, DType::f64);
  const Tensor peak = reduce(ReduceOp::max, sizes, axes, DType::f64), unit = where(isfinite(peak), peak, 1);
  return unit * pow(reduce(ReduceOp::sum, pow(share_of(sizes, view(unit, axes.kept)), p), axes, DType::f64), 1 / p);
}

// Sums of squares are f64, since those of an f32 may leave its range.

/// The variance or, with `is_root`, the standard deviation.
Tensor dispersion(const char* name, const Tensor& x, const Dims& dims, VarianceOptions options, bool is_root) {
  require_floating_point(name, x.dtype());
  const Reduced axes(name, x.shape(), dims, options.keepdim);
  const double divisor = std::max(static_cast<double>(axes.length) - options.correction, 0.0);
  const Tensor deviations = x.numel() > 0 ? centred(x, axes) : detach(x);
  const Tensor variance = reduce(ReduceOp::sum_squares, deviations, axes, DType::f64, divisor);
  const Tensor result = to(is_root ? sqrt(variance) : variance, deviations.dtype());
  if (wants_grad(x)) {
    record(name, result, {x},
           [kept = axes.kept, divisor, deviations = Saved(deviations),
            root = Saved(is_root ? result : Tensor())](Backward& pass) {
             const Tensor &d = pass.unpack(deviations), &y = pass.unpack(root);
             const Tensor grad = reshape(pass.grad(), kept) * ((y.defined() ? 1 : 2) / divisor);
             pass.give(0, weigh(grad, y.defined() ? share_of(d, reshape(y, kept)) : d));
           });
  }
  return to(result, x.dtype());
}

}  // namespace

Tensor detail::self_standardize(const Tensor& x, const Dims& dims, double eps) {
  if (x.numel() == 0) return clone(x);
  const Reduced axes("LayerNorm", x.shape(), dims, true);
  const Tensor deviations = centred(x, axes);
  const Tensor spread =
      to(sqrt(kept_mean(ReduceOp::sum_squares, deviations, axes, DType::f64) + eps), deviations.dtype());
  Tensor result = share_of(deviations, spread);
  if (wants_grad(x)) {
    // Not the result, which the caller may change in place.
    record("LayerNorm", result, {x}, [dims, deviations = Saved(deviations), spread = Saved(spread)](Backward& pass) {
      const Tensor &g = pass.grad(), y = share_of(pass.unpack(deviations), pass.unpack(spread));
      const Tensor along = weigh(y, mean(weigh(g, y), dims, {.keepdim = true}));
      pass.give(0, share_of(g - mean(g, dims, {.keepdim = true}) - along, pass.unpack(spread)));
    });
  }
  return result;
}

Tensor sum(const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Reduced axes("sum", impl(x).shape, dims, options.keepdim);
  Tensor result = reduce(ReduceOp::sum, x, axes, is_floating_point(x.dtype()) ? x.dtype() : DType::i64);
  if (wants_grad(x)) {
    record("sum", result, {x},
           [kept = axes.kept](Backward& pass) { pass.give(0, spread(pass.grad(), kept, pass.input(0).shape)); });
  }
  return result;
}

Tensor mean(const Tensor& x, const Dims& dims, ReduceOptions options) {
  require_floating_point("mean", x.dtype());
  const Reduced axes("mean", impl(x).shape, dims, options.keepdim);
  Tensor result = reduce(ReduceOp::sum, x, axes, x.dtype(), static_cast<double>(axes.length));
  if (wants_grad(x)) {
    record("mean", result, {x}, [kept = axes.kept, length = axes.length](Backward& pass) {
      pass.give(0, spread(pass.grad() / length, kept, pass.input(0).shape));
    });
  }
  return result;
}

Tensor var(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("var", x, dims, options, false);
}

Tensor stddev(const Tensor& x, const Dims& dims, VarianceOptions options) {
  return dispersion("stddev", x, dims, options, true);
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  require_floating_point("norm", x.dtype());
  const double p = options.p;
  if (!(p > 0)) fail("norm: p must be positive, got {}", p);
  if (std::isinf(p)) return amax(abs(x), options.dim, {options.keepdim});
  if (p == 1) return sum(abs(x), options.dim, {options.keepdim});
  const Reduced axes("norm", x.shape(), options.dim, options.keepdim);
  const Tensor result = to(p == 2 ? sqrt(reduce(ReduceOp::sum_squares, x, axes, DType::f64)) : power_norm(x, axes, p),
                           compute_type(x.dtype()));
  if (wants_grad(x)) {
    record("norm", result, {x}, [p, kept = axes.kept, x = Saved(x), result = Saved(result)](Backward& pass) {
      const Tensor ratio = share_of(pass.unpack(x), reshape(pass.unpack(result), kept));
      const Tensor slope = p == 2 ? ratio : sign(ratio) * pow(where(ratio == 0, 1, abs(ratio)), p - 1);
      pass.give(0, weigh(reshape(pass.grad(), kept), slope));
    });
  }
  return to(result, x.dtype());
}

Tensor amax(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return extreme("amax", ReduceOp::max, x, dims, options);
}

Tensor amin(const Tensor& x, const Dims& dims, ReduceOptions options) {
  return extreme("amin", ReduceOp::min, x, dims, options);
}

Tensor max(const Tensor& x) { return extreme("max", ReduceOp::max, x, {}, {}); }

Tensor min(const Tensor& x) { return extreme("min", ReduceOp::min, x, {}, {}); }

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
