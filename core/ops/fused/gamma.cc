#include "core/autograd/node.h"
#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// Records nothing. `second` is contiguous.
Tensor run_gamma(GammaOp op, const Tensor& x, const Tensor& second = {}, int order = 0) {
  const Tensor in = contiguous(to(detach(x), DType::f64));
  Tensor result = empty_like(in);
  if (in.numel() > 0)
    submit(Gamma{op, in.device(), address_of(result), address_of(in), address_of(second), in.numel(), order});
  return result;
}

/// With no history, and with each expanded axis back at size 1.
Tensor without_repeats(Tensor x) {
  x = detach(x);
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (x.strides()[axis] == 0 && x.size(axis) > 1) x = narrow(x, axis, 0, 1);
  }
  return x;
}

Tensor run_on_distinct(GammaOp op, const Tensor& x, int order) {
  return expand(run_gamma(op, without_repeats(x), {}, order), x.shape());
}

Tensor with_slope(const char* op, const Tensor& result, const Tensor& x, int order) {
  if (!wants_grad(x)) return result;
  record(op, result, {x}, Differentiable{[order, x = Saved(x)](Backward& pass) {
           pass.give(0, weigh(pass.grad(), polygamma(order, pass.as_input(0, pass.unpack(x)))));
         }});
  return result;
}

}  // namespace

Tensor widest(const Tensor& x) {
  if (x.dtype() == DType::f64) return x;
  Tensor result = expand(to(without_repeats(x), DType::f64), x.shape());
  if (wants_grad(x)) record("to", result, {x}, PassThrough());
  return result;
}

Tensor log_gamma(const Tensor& x) { return with_slope("lgamma", run_on_distinct(GammaOp::log_gamma, x, 0), x, 0); }

Tensor polygamma(int order, const Tensor& x) {
  return with_slope("polygamma", run_on_distinct(GammaOp::polygamma, x, order), x, order + 1);
}

Tensor log_gamma_sample(const Tensor& shapes, const std::optional<Generator>& generator) {
  const Tensor keys = randint(INT64_MAX, shapes.shape(), {.device = shapes.device(), .generator = generator});
  Tensor result = run_gamma(GammaOp::log_sample, shapes, keys);
  if (!wants_grad(shapes)) return result;
  record("Beta's rsample", result, {shapes}, [shapes = Saved(shapes), result = Saved(result)](Backward& pass) {
    pass.give(0, weigh(pass.grad(), run_gamma(GammaOp::log_sample_slope, pass.unpack(shapes), pass.unpack(result))));
  });
  return result;
}

}  // namespace sheaf::detail
