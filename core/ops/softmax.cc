// These subtract the peak before they exponentiate, work in the compute type, and are one node of the graph each. In a
// row that is all masked, every chance is 0.

#include "core/autograd/node.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr ReduceOptions keep = {.keepdim = true};

struct Exponentials {
  Exponentials(const Tensor& x, const Dims& dims) {
    const Tensor wide = to(detach(x), x.dtype() == DType::f64 ? DType::f64 : DType::f32);
    peak = x.numel() > 0 ? amax(wide, dims, keep) : sum(wide, dims, keep).fill_(-INFINITY);
    shifted = map(MapOp::below_peak, {wide, peak});
    weights = exp(shifted);
    total = sum(weights, dims, keep).clamp_min_(1);
  }

  /// The peak's own weight is 1, so only a masked row's `total` has been raised to that.
  Tensor peak, shifted, weights, total;
};

}  // namespace

Tensor softmax(const Tensor& x, int dim) {
  require_floating_point("softmax", x.dtype());
  const Exponentials parts(x, dim);
  const Tensor result = parts.weights.div_(parts.total);
  if (wants_grad(x)) {
    record("softmax", result, {x}, [dim, result = Saved(result)](Backward& pass) {
      const Tensor& y = pass.unpack(result);
      pass.give(0, weigh(y, pass.grad() - sum(weigh(pass.grad(), y), dim, keep)));
    });
  }
  return to(result, x.dtype());
}

Tensor log_softmax(const Tensor& x, int dim) {
  require_floating_point("log_softmax", x.dtype());
  const Exponentials parts(x, dim);
  const Tensor result = parts.shifted.sub_(log(parts.total));
  if (wants_grad(x)) {
    record("log_softmax", result, {x}, [dim, result = Saved(result)](Backward& pass) {
      pass.give(0, pass.grad() - weigh(exp(pass.unpack(result)), sum(pass.grad(), dim, keep)));
    });
  }
  return to(result, x.dtype());
}

Tensor logsumexp(const Tensor& x, const Dims& dims, ReduceOptions options) {
  const Exponentials parts(x, dims);
  const Tensor kept = log(parts.total) + parts.peak;
  // Each reduced axis of `kept` has one element, so this only drops them.
  const Tensor result = options.keepdim ? kept : sum(kept, dims);
  if (wants_grad(x)) {
    // Not exp(x - result), since a large peak swallows the logarithm.
    record("logsumexp", result, {x},
           [shape = kept.shape(), chances = Saved(parts.weights.div_(parts.total))](Backward& pass) {
             pass.give(0, weigh(reshape(pass.grad(), shape), pass.unpack(chances)));
           });
  }
  return to(result, is_floating_point(x.dtype()) ? x.dtype() : DType::f32);
}

}  // namespace sheaf
