#include "sheaf/dist/beta.h"

#include <tuple>

#include "core/ops/fused/fused.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::dist {

using namespace detail;

namespace {

/// In f64.
struct Concentrations {
  explicit Concentrations(const Beta& beta)
      : a(widest(beta.concentration1())), b(widest(beta.concentration0())), total(a + b) {}

  /// Of the density's divisor.
  Tensor log_beta() const { return log_gamma(a) + log_gamma(b) - log_gamma(total); }

  /// The mean of `(a - first) * log(x) + (b - second) * log(1 - x)`.
  Tensor expected_logs(const Operand& first, const Operand& second) const {
    const Tensor whole = polygamma(0, total);
    return weigh(a - first, polygamma(0, a) - whole) + weigh(b - second, polygamma(0, b) - whole);
  }

  Tensor a, b, total;
};

}  // namespace

Beta::Beta(const Operand& concentration1, const Operand& concentration0, Options options) {
  for (const Operand* x : {&concentration1, &concentration0}) {
    if (x->tensor() == nullptr && !(x->number().as<double>() > 0))
      fail("Beta: a concentration must be positive, got {}", x->number().as<double>());
  }
  std::tie(alpha_, beta_) =
      broadcast_pair("Beta", {"concentration1", "concentration0"}, concentration1, concentration0);
  event_dims_ = checked_event_dims("Beta", options.event_dims, alpha_.shape());
}

Tensor Beta::greedy() const { return to(widened(alpha_) / (widened(alpha_) + beta_), alpha_.dtype()); }

Tensor Beta::rsample(const SampleOptions& options) const {
  if (options.noise.defined()) fail("Beta: takes no noise, since it draws by rejection; pass a generator");
  const Shape shape = joined(options.sample_shape, alpha_.shape());
  const Tensor first = log_gamma_sample(expand(alpha_, shape), options.generator),
               second = log_gamma_sample(expand(beta_, shape), options.generator);
  // The smallest normal number, and the gap under 1.
  constexpr double smallest[] = {0x1p-14, 0x1p-126, 0x1p-126, 0x1p-1022}, gaps[] = {0x1p-11, 0x1p-8, 0x1p-24, 0x1p-53};
  const int type = static_cast<int>(alpha_.dtype()) - static_cast<int>(DType::f16);
  return to(clamp(sigmoid(first - second), smallest[type], 1 - gaps[type]), alpha_.dtype());
}

Tensor Beta::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return rsample(options);
}

Sample Beta::sample_with_log_prob(const SampleOptions& options) const {
  const Tensor value = sample(options);
  return {value, log_prob(value)};
}

Sample Beta::rsample_with_log_prob(const SampleOptions& options) const {
  const Tensor value = rsample(options);
  return {value, log_prob(value)};
}

Tensor Beta::log_prob(const Tensor& value) const {
  require_fitting_value("Beta", value, alpha_);
  const Concentrations own(*this);
  const Tensor x = to(value, DType::f64);
  return to(sum_over_event(weigh(own.a - 1, log(x)) + weigh(own.b - 1, log1p(-x)) - own.log_beta(), event_dims_),
            alpha_.dtype());
}

Tensor Beta::entropy() const {
  const Concentrations own(*this);
  return to(sum_over_event(own.log_beta() - own.expected_logs(1, 1), event_dims_), alpha_.dtype());
}

Tensor kl_divergence(const Beta& p, const Beta& q) {
  require_same_events(p.event_dims(), q.event_dims());
  const Concentrations own(p), other(q);
  const Tensor terms = other.log_beta() - own.log_beta() + own.expected_logs(other.a, other.b);
  return to(sum_over_event(terms, p.event_dims()),
            promote_types(p.concentration1().dtype(), q.concentration1().dtype()));
}

}  // namespace sheaf::dist
