#include "core/autograd/node.h"
#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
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

Tensor with_slope(const char* op, const Tensor& result, const Tensor& x, int order) {
  if (!wants_grad(x)) return result;
  record(op, result, {x}, Differentiable{[order, x = Saved(x)](Backward& pass) {
           pass.give(0, weigh(pass.grad(), polygamma(order, pass.as_input(0, pass.unpack(x)))));
         }});
  return result;
}

}  // namespace

Tensor log_gamma(const Tensor& x) { return with_slope("lgamma", run_gamma(GammaOp::log_gamma, x), x, 0); }

Tensor polygamma(int order, const Tensor& x) {
  return with_slope("polygamma", run_gamma(GammaOp::polygamma, x, {}, order), x, order + 1);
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
