#pragma once

#include "sheaf/dist/sample.h"

namespace sheaf::dist {

/// A choice among the classes along the last axis. Samples are i64.
class Categorical {
 public:
  using Options = EventOptions;

  /// From unnormalised log-probabilities, of which -inf rules a class out. For probabilities, pass their `log`.
  explicit Categorical(const Tensor& logits, Options options = {});
  /// Also rules out the classes where the bool `mask` is false. Each row must keep at least one.
  Categorical(const Tensor& logits, const Tensor& mask, Options options = {});

  /// Normalised.
  Tensor logits() const;
  Tensor probs() const;
  int event_dims() const { return event_dims_; }
  /// The likeliest class.
  Tensor greedy() const;

  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Tensor logits_;
  int event_dims_;
};

Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace sheaf::dist
