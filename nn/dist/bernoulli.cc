#include "sheaf/dist/bernoulli.h"

#include "core/ops/autocast.h"
#include "core/ops/map.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::dist {

using namespace detail;

namespace {

Tensor log_odds(const Tensor& probs) {
  require_floating_point("Bernoulli", probs.dtype());
  const double margin = probs.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
  const Tensor inside = where(abs(probs - 0.5) <= 0.5, clamp(widened(probs), margin, 1 - margin), NAN);
  return to(log(inside) - log1p(-inside), raised(probs.dtype()));
}

}  // namespace

Bernoulli::Bernoulli(Options options, const Tensor& logits)
    : logits_(raised(logits)), event_dims_(checked_event_dims("Bernoulli", options.event_dims, logits.shape())) {
  require_floating_point("Bernoulli", logits.dtype());
}

Bernoulli::Bernoulli(const Tensor& probs, Options options) : Bernoulli(options, log_odds(probs)) {}

Bernoulli Bernoulli::from_logits(const Tensor& logits, Options options) { return {options, logits}; }

Tensor Bernoulli::probs() const { return sigmoid(logits_); }

Tensor Bernoulli::greedy() const { return to(logits_ > 0, logits_.dtype()); }

Tensor Bernoulli::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  const Tensor chances = sigmoid(widened(logits_));
  return to(noise_for("Bernoulli", options, chances.shape(), chances.dtype(), impl(chances), rand) < chances,
            logits_.dtype());
}

Sample Bernoulli::sample_with_log_prob(const SampleOptions& options) const {
  const Tensor value = sample(options);
  return {value, log_prob(value)};
}

Tensor Bernoulli::log_prob(const Tensor& value) const {
  require_fitting_value("Bernoulli", value, logits_);
  return to(sum_over_event(-map(MapOp::binary_cross_entropy, {widened(logits_), value}), event_dims_), logits_.dtype());
}

Tensor Bernoulli::entropy() const {
  // The entropy is even, and this side has no cancellation. At 0, `abs` would lose the curvature.
  const Tensor x = widened(logits_), low = where(x > 0, -x, x);
  return to(sum_over_event(softplus(low) - weigh(low, sigmoid(low)), event_dims_), logits_.dtype());
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  require_same_events(p.event_dims(), q.event_dims());
  const Tensor own = widened(p.logits()), other = widened(q.logits());
  const auto term = [](const Tensor& a, const Tensor& b) {
    return weigh(sigmoid(a), softplus(-where(a == -INFINITY, 0, b)) - softplus(-a));
  };
  return to(sum_over_event(term(own, other) + term(-own, -other), p.event_dims()),
            promote_types(p.logits().dtype(), q.logits().dtype()));
}

}  // namespace sheaf::dist
