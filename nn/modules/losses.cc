#include "sheaf/nn/losses.h"

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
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
            raised(result_type(both)));
}

/// The Huber loss over `divisor`.
Tensor huber(const char* op, const Tensor& input, const Tensor& target, double threshold, double divisor) {
  if (!(threshold > 0)) fail("{}: the threshold must be positive, got {}", op, threshold);
  if (wants_grad(input, target)) return map(MapOp::huber, {error_of(op, input, target), threshold, 1 / divisor});
  require_pair(op, input, target);
  return map(MapOp::huber_between, {widened(input), target, threshold, 1 / divisor});
}

int class_axis(const char* op, const Tensor& input) {
  require_floating_point(op, input.dtype());
  if (input.dim() == 0) fail("{}: the input needs an axis of classes, got a scalar", op);
  return input.dim() == 1 ? 0 : 1;
}

const Tensor& checked_classes(const char* op, const Tensor& input, int axis, const Tensor& target) {
  if (target.shape() != without_axis(input.shape(), axis)) {
    fail("{}: an input of shape {} needs classes of shape {}, got {}", op, input.shape(),
         without_axis(input.shape(), axis), target.shape());
  }
  return target;
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  const Tensor error = error_of("mse_loss", input, target);
  const double count = options.reduction == Reduction::mean ? static_cast<double>(error.numel()) : 1;
  return reduced(options.reduction == Reduction::none ? square(error) : sum_of_squares("mse_loss", error, count),
                 Reduction::none, input, target);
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
  return reduced(map(MapOp::binary_cross_entropy, {widened(input), target}), options.reduction, input, target);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, LossOptions options) {
  constexpr const char* op = "cross_entropy";
  const int axis = class_axis(op, input);
  if (is_floating_point(target.dtype())) {
    require_pair(op, input, target);
    return reduced(-sum(weigh(target, log_softmax(widened(input), axis)), axis), options.reduction, input, target);
  }
  const Tensor& classes = checked_classes(op, input, axis, target);
  return reduced(class_log_prob(op, input, axis, classes, -1, compute_type(input.dtype())), options.reduction, input,
                 target);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  constexpr const char* op = "nll_loss";
  const int axis = class_axis(op, input);
  const Tensor classes = without_wrapping(op, checked_classes(op, input, axis, target), input.size(axis));
  return reduced(-squeeze(gather(raised(input), axis, unsqueeze(classes, axis)), axis), options.reduction, input,
                 target);
}

}  // namespace sheaf::nn
