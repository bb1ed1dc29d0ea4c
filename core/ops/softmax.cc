// These subtract the peak before they exponentiate, work in the compute type, and are one node of the graph each. In a
// row that is all masked, every chance is 0. Each has a row functor, and its definition for the rest.

#include "core/ops/softmax.h"
#include "core/autograd/node.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/rows.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr ReduceOptions keep = {.keepdim = true};

DType real_compute_type(const Tensor& x) { return x.dtype() == DType::f64 ? DType::f64 : DType::f32; }

struct ComposedChances {
  ComposedChances(const Tensor& x, const Dims& dims) {
    const Tensor wide = to(detach(x), real_compute_type(x));
    peak = x.numel() > 0 ? amax(wide, dims, keep) : sum(wide, dims, keep).fill_(-INFINITY);
    shifted = map(MapOp::below_peak, {wide, peak});
    weights = exp(shifted);
    total = sum(weights, dims, keep).clamp_min_(1);
  }

  /// The peak's own weight is 1, so only a masked row's `total` has been raised to that.
  Tensor peak, shifted, weights, total;
};

void give_gradient(Backward& pass, bool is_log, int axis, const Tensor& y) {
  const Tensor& g = pass.grad();
  if (!suits_rows(y, axis) || pass.creates_graph())
    return pass.give(0, is_log ? g - weigh(exp(y), sum(g, axis, keep)) : weigh(y, g - sum(weigh(g, y), axis, keep)));
  pass.overwrite(0, [&](const Tensor& out) {
    run_rows({is_log ? RowOp::log_softmax_grad : RowOp::softmax_grad, axis, y.dtype()}, {out}, {g, y});
  });
}

Tensor chances(const char* name, bool is_log, const Tensor& x, int dim) {
  require_floating_point(name, x.dtype());
  const int axis = axis_of(name, dim, x.dim());
  if (is_tapped() && x.dim() > 0)
    return tapped({basic::Softmax{axis, is_log}, {x}}, [&] { return chances(name, is_log, x, dim); });
  const DType wide = real_compute_type(x);
  Tensor result;
  if (suits_rows(x, axis)) {
    // The gradient is worked out from the result, which therefore stays wide.
    result = empty_like(x, {.dtype = wants_grad(x) ? wide : raised(x.dtype())});
    is_log ? run_rows({RowOp::log_softmax, axis, wide}, {result}, {x})
           : run_rows({RowOp::softmax, axis, wide}, {result, {}}, {x});
  } else {
    const ComposedChances parts(x, axis);
    result = is_log ? parts.shifted.sub_(log(parts.total)) : parts.weights.div_(parts.total);
  }
  if (wants_grad(x)) {
    record(name, result, {x}, Differentiable{[is_log, axis, result = Saved(result)](Backward& pass) {
             give_gradient(pass, is_log, axis, pass.as_output(0, pass.unpack(result)));
           }});
  }
  return to(result, raised(x.dtype()));
}

}  // namespace

Tensor detail::chances_of_input(const Backward& pass, const Tensor& chances, int axis) {
  return softmax(pass.as_input(0, log(chances)), axis);
}

Tensor softmax(const Tensor& x, int dim) { return chances("softmax", false, x, dim); }

Tensor log_softmax(const Tensor& x, int dim) { return chances("log_softmax", true, x, dim); }

Tensor logsumexp(const Tensor& given, const Dims& dims, ReduceOptions options) {
  const Reduced axes("logsumexp", given.shape(), dims, options.keepdim);
  const auto [x, axis] = AsRows(given, axes);
  const DType wide = real_compute_type(x), dtype = is_floating_point(x.dtype()) ? raised(x.dtype()) : wide;
  // The gradient is not exp(x - result), since a large peak swallows the logarithm.
  Tensor result, slopes;
  if (suits_rows(x, axis)) {
    result = allocate_for_rows(x, axis, dtype);
    if (wants_grad(x)) slopes = empty_like(x, {.dtype = wide});
    run_rows({RowOp::softmax, axis, wide}, {slopes, result}, {x});
  } else {
    const ComposedChances parts(x, axis);
    result = to(log(parts.total) + parts.peak, dtype);
    if (wants_grad(x)) slopes = parts.weights.div_(parts.total);
  }
  if (wants_grad(x)) {
    record("logsumexp", result, {x}, Differentiable{[axis = axis, slopes = Saved(slopes)](Backward& pass) {
             const Tensor& chances = pass.unpack(slopes);
             pass.give(0, weigh(pass.grad(), pass.creates_graph() ? chances_of_input(pass, chances, axis) : chances));
           }});
  }
  return view(result, axes.result);
}

}  // namespace sheaf
