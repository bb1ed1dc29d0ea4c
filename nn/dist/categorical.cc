#include "sheaf/dist/categorical.h"

#include <cmath>

#include "core/autograd/node.h"
#include "core/backend/backend.h"
#include "core/ops/selection.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"

namespace sheaf::dist {
namespace {

using detail::Backward;
using detail::fail;
using detail::impl;
using detail::Saved;

constexpr const char* op = "Categorical";

Shape batch_of(const Tensor& logits) { return detail::without_axis(logits.shape(), logits.dim() - 1); }

/// The log-probability of `chosen`, which is contiguous and ends with the batch's shape. With `uniform`, the same
/// kernel first draws `chosen`.
Tensor choose(const Tensor& logits, const Tensor& chosen, const Tensor& uniform = {}) {
  const Tensor rows = contiguous(detach(logits));
  Tensor log_prob = empty(chosen.shape(), logits.options());
  const std::int64_t classes = logits.size(-1);
  if (chosen.numel() > 0) {
    detail::backend(rows.device())
        .categorical({rows.device(), rows.dtype(), impl(rows).data, uniform.defined() ? impl(uniform).data : nullptr,
                      static_cast<std::int64_t*>(impl(chosen).data), impl(log_prob).data, chosen.numel(),
                      rows.numel() / classes, classes});
  }
  if (detail::wants_grad(logits)) {
    detail::record(op, log_prob, {logits}, [classes, logits = Saved(logits), chosen = Saved(chosen)](Backward& pass) {
      const Tensor is_chosen = unsqueeze(pass.unpack(chosen), -1) == arange(classes, {.device = pass.grad().device()});
      pass.give(0, (is_chosen - softmax(pass.unpack(logits), -1)) * unsqueeze(pass.grad(), -1));
    });
  }
  return log_prob;
}

/// The mean of `terms` under these log-probabilities. A class that is ruled out adds nothing, not 0 times infinity.
Tensor expectation(const Tensor& log_probs, const Tensor& terms) {
  return sum(exp(log_probs) * where(log_probs == -INFINITY, 0, terms), -1);
}

Tensor masked(const Tensor& logits, const Tensor& mask) {
  if (mask.dtype() != DType::boolean || !detail::broadcasts_to(mask.shape(), logits.shape())) {
    fail("{}: the mask must be bool and broadcast to {}, got {} {}", op, logits.shape(), mask.dtype(), mask.shape());
  }
  detail::require_floating_point(op, logits.dtype());
  return where(mask, logits, -INFINITY);
}

}  // namespace

Categorical::Categorical(const Tensor& logits, Options options) : logits_(logits) {
  detail::require_floating_point(op, logits.dtype());
  if (logits.dim() == 0 || logits.size(-1) == 0)
    fail("{}: there are no classes in logits of shape {}", op, logits.shape());
  event_dims_ = detail::checked_event_dims(op, options.event_dims, batch_of(logits));
}

Categorical::Categorical(const Tensor& logits, const Tensor& mask, Options options)
    : Categorical(masked(logits, mask), options) {}

Tensor Categorical::logits() const { return log_softmax(logits_, -1); }

Tensor Categorical::probs() const { return softmax(logits_, -1); }

Tensor Categorical::greedy() const { return argmax(logits_, -1); }

Tensor Categorical::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return Categorical(logits_).sample_with_log_prob(options).value;
}

Sample Categorical::sample_with_log_prob(const SampleOptions& options) const {
  const Tensor uniform = contiguous(
      detail::noise_for(op, options, batch_of(logits_), detail::compute_type(logits_.dtype()), impl(logits_), rand));
  const Tensor chosen = empty_like(uniform, {.dtype = DType::i64});
  return {chosen, detail::sum_over_event(choose(logits_, chosen, uniform), event_dims_)};
}

Tensor Categorical::log_prob(const Tensor& value) const {
  const std::int64_t classes = logits_.size(-1);
  Shape shape = batch_of(logits_);
  if (!detail::broadcast_into(shape, value.shape()))
    fail("{}: classes of shape {} do not broadcast with {}", op, value.shape(), batch_of(logits_));
  // On a GPU the kernel checks the range itself.
  if (value.device().is_cpu()) {
    detail::without_wrapping(op, value, classes);
  } else {
    detail::require_same_device(op, impl(logits_), impl(value));
    detail::check_positions(op, value, classes, 0);
  }
  const Tensor chosen = contiguous(expand(to(value, logits_.device(), DType::i64), shape));
  const bool repeats_rows = detail::ends_with(shape, batch_of(logits_));
  return detail::sum_over_event(
      choose(repeats_rows ? logits_ : expand(logits_, detail::joined(shape, {classes})), chosen), event_dims_);
}

Tensor Categorical::entropy() const {
  const Tensor log_probs = logits();
  return detail::sum_over_event(-expectation(log_probs, log_probs), event_dims_);
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  detail::require_same_events(p.event_dims(), q.event_dims());
  const Tensor own = p.logits(), other = q.logits();
  if (own.size(-1) != other.size(-1))
    fail("kl_divergence: the distributions have {} and {} classes", own.size(-1), other.size(-1));
  return detail::sum_over_event(expectation(own, own - other), p.event_dims());
}

}  // namespace sheaf::dist
