#include "sheaf/nn/losses.h"

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/selection.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

void require_pair(const char* op, const Tensor& input, const Tensor& target) {
  require_floating_point(op, input.dtype());
  if (input.dim() > 0) require_same_device(op, impl(input), impl(target));
  if (input.shape() != target.shape()) {
    fail("{}: the input has shape {} but the target has {}; make them match with squeeze() or unsqueeze()", op,
         input.shape(), target.shape());
  }
}

// Losses work in the compute type, since a term of a half may overflow where the mean does not.

Tensor error_of(const char* op, const Tensor& input, const Tensor& target) {
  require_pair(op, input, target);
  return widened(input) - target;
}

/// Takes the type that the input and the target promote to.
Tensor reduced(const Tensor& losses, Reduction reduction, const Tensor& input, const Tensor& target) {
  const Operand both[] = {input, target};
  return to(reduction == Reduction::none ? losses : (reduction == Reduction::mean ? mean(losses) : sum(losses)),
            result_type(both));
}

/// The Huber loss over `divisor`.
Tensor huber(const char* op, const Tensor& input, const Tensor& target, double threshold, double divisor) {
  if (!(threshold > 0)) fail("{}: the threshold must be positive, got {}", op, threshold);
  const Tensor error = error_of(op, input, target), clipped = clamp(error, -threshold, threshold);
  return (divisor == 1 ? clipped : clipped / divisor) * (error - 0.5 * clipped);
}

int class_axis(const char* op, const Tensor& input) {
  require_floating_point(op, input.dtype());
  if (input.dim() == 0) fail("{}: the input needs an axis of classes, got a scalar", op);
  return input.dim() == 1 ? 0 : 1;
}

Tensor negated_at_classes(const char* op, const Tensor& log_probs, const Tensor& target) {
  const int axis = class_axis(op, log_probs);
  if (target.shape() != without_axis(log_probs.shape(), axis)) {
    fail("{}: an input of shape {} needs classes of shape {}, got {}", op, log_probs.shape(),
         without_axis(log_probs.shape(), axis), target.shape());
  }
  return -squeeze(gather(log_probs, axis, unsqueeze(without_wrapping(op, target, log_probs.size(axis)), axis)), axis);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  return reduced(square(error_of("mse_loss", input, target)), options.reduction, input, target);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  return reduced(abs(error_of("l1_loss", input, target)), options.reduction, input, target);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, HuberOptions options) {
  return reduced(huber("huber_loss", input, target, options.delta, 1), options.reduction, input, target);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, SmoothL1Options options) {
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  return reduced(huber("smooth_l1_loss", input, target, options.beta, options.beta), options.reduction, input, target);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, LossOptions options) {
  require_pair("binary_cross_entropy_with_logits", input, target);
  const Tensor logits = widened(input);
  return reduced(lerp(softplus(logits), softplus(-logits), target), options.reduction, input, target);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, LossOptions options) {
  const int axis = class_axis("cross_entropy", input);
  const Tensor log_probs = log_softmax(widened(input), axis);
  if (!is_floating_point(target.dtype()))
    return reduced(negated_at_classes("cross_entropy", log_probs, target), options.reduction, input, target);
  require_pair("cross_entropy", input, target);
  return reduced(-sum(weigh(target, log_probs), axis), options.reduction, input, target);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  return reduced(negated_at_classes("nll_loss", input, target), options.reduction, input, target);
}

}  // namespace sheaf::nn
