#include "sheaf/dist/categorical.h"

#include <cmath>

#include "core/kernels/convert.h"
#include "core/ops/autocast.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"

namespace sheaf::dist {
namespace {

using detail::fail;
using detail::impl;

constexpr const char* op = "Categorical";

Shape batch_of(const Tensor& logits) { return detail::without_axis(logits.shape(), logits.dim() - 1); }

/// The mean of `terms` under these log-probabilities.
Tensor expectation(const Tensor& log_probs, const Tensor& terms) {
  return sum(detail::weigh(exp(log_probs), terms), -1);
}

Tensor masked(const Tensor& logits, const Tensor& mask) {
  if (mask.dtype() != DType::boolean || !detail::broadcasts_to(mask.shape(), logits.shape())) {
    fail("{}: the mask must be bool and broadcast to {}, got {} {}", op, logits.shape(), mask.dtype(), mask.shape());
  }
  detail::require_floating_point(op, logits.dtype());
  return where(mask, logits, -INFINITY);
}

}  // namespace

Categorical::Categorical(const Tensor& logits, Options options) : logits_(detail::raised(logits)) {
  detail::require_floating_point(op, logits.dtype());
  if (logits.dim() == 0 || logits.size(-1) == 0)
    fail("{}: there are no classes in logits of shape {}", op, logits.shape());
  event_dims_ = detail::checked_event_dims(op, options.event_dims, batch_of(logits));
}

Categorical::Categorical(const Tensor& logits, const Tensor& mask, Options options)
    : Categorical(masked(logits, mask), options) {}

Tensor Categorical::logits() const { return log_softmax(logits_, -1); }

Tensor Categorical::probs() const { return softmax(logits_, -1); }

Tensor Categorical::greedy() const { return detail::likeliest_class(logits_); }

Tensor Categorical::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return Categorical(logits_).sample_with_log_prob(options).value;
}

Sample Categorical::sample_with_log_prob(const SampleOptions& options) const {
  const auto [chosen, log_prob] = detail::draw_class(
      logits_,
      detail::noise_for(op, options, batch_of(logits_), detail::compute_type(logits_.dtype()), impl(logits_), rand));
  return {chosen, detail::sum_over_event(log_prob, event_dims_)};
}

Tensor Categorical::log_prob(const Tensor& value) const {
  Shape shape = batch_of(logits_);
  if (!detail::broadcast_into(shape, value.shape()))
    fail("{}: classes of shape {} do not broadcast with {}", op, value.shape(), batch_of(logits_));
  const Tensor classes = value.shape() == shape ? value : expand(value, shape);
  return detail::sum_over_event(detail::class_log_prob(op, logits_, logits_.dim() - 1, classes, 1, logits_.dtype()),
                                event_dims_);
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
  return detail::sum_over_event(expectation(own, own - where(own == -INFINITY, 0, other)), p.event_dims());
}

}  // namespace sheaf::dist
