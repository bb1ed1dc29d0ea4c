#pragma once

#include "sheaf/dist/sample.h"

namespace sheaf::dist {

/// A 1 or a 0 for each element, in the type of the argument.
class Bernoulli {
 public:
  using Options = EventOptions;

  /// From the chances of a 1. Those of 0 and 1 count as just inside, as in PyTorch, and those outside as NaN.
  explicit Bernoulli(const Tensor& probs, Options options = {});
  /// From the log-odds of a 1. They may be infinite.
  static Bernoulli from_logits(const Tensor& logits, Options options = {});

  Tensor logits() const { return logits_; }
  Tensor probs() const;
  int event_dims() const { return event_dims_; }

  /// 1 where that is the likelier.
  Tensor greedy() const;
  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Bernoulli(Options options, const Tensor& logits);

  Tensor logits_;
  int event_dims_;
};

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

}  // namespace sheaf::dist
