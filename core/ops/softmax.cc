// These subtract the peak before they exponentiate, work in the compute type, and are one node of the graph each.

#include "core/autograd/node.h"
#include "core/kernels/convert.h"
#include "core/ops/checks.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr ReduceOptions keep = {.keepdim = true};

Tensor below_peak(const char* op, const Tensor& x, int dim) {
  require_floating_point(op, x.dtype());
  const Tensor wide = to(detach(x), compute_type(x.dtype()));
  return x.numel() == 0 ? wide : wide - amax(wide, dim, keep);
}

}  // namespace

Tensor softmax(const Tensor& x, int dim) {
  const Tensor weights = exp(below_peak("softmax", x, dim)), result = weights / sum(weights, dim, keep);
  if (wants_grad(x)) {
    record("softmax", result, {x}, [dim, result = Saved(result)](Backward& pass) {
      const Tensor& y = pass.unpack(result);
      pass.give(0, y * (pass.grad() - sum(pass.grad() * y, dim, keep)));
    });
  }
  return to(result, x.dtype());
}

Tensor log_softmax(const Tensor& x, int dim) {
  const Tensor shifted = below_peak("log_softmax", x, dim), result = shifted - log(sum(exp(shifted), dim, keep));
  if (wants_grad(x)) {
    record("log_softmax", result, {x}, [dim, result = Saved(result)](Backward& pass) {
      pass.give(0, pass.grad() - exp(pass.unpack(result)) * sum(pass.grad(), dim, keep));
    });
  }
  return to(result, x.dtype());
}

Tensor logsumexp(const Tensor& x, const Dims& dims, ReduceOptions options) {
  const DType dtype = is_floating_point(x.dtype()) ? x.dtype() : DType::f32;
  const Tensor wide = to(detach(x), compute_type(dtype));
  const Tensor peak = x.numel() == 0 ? sum(wide, dims, keep) : amax(wide, dims, keep);
  // Infinity minus itself would be NaN. The total is under 1 only in a row that is all masked, whose peak is the
  // result.
  const Tensor total = sum(exp(wide - where(isfinite(peak), peak, 0)), dims, options);
  const Tensor result = log(x.numel() == 0 ? total : clamp_min(total, 1)) + view(peak, total.shape());
  if (wants_grad(x)) {
    record("logsumexp", result, {x}, [kept = peak.shape(), x = Saved(x), result = Saved(result)](Backward& pass) {
      pass.give(0, reshape(pass.grad(), kept) * exp(pass.unpack(x) - view(pass.unpack(result), kept)));
    });
  }
  return to(result, dtype);
}

}  // namespace sheaf
