#pragma once

#include "sheaf/dist/sample.h"

namespace sheaf::dist {

/// On [0, 1], with a density in proportion to `x^(concentration1 - 1) (1 - x)^(concentration0 - 1)`. It computes in
/// f64, since its terms nearly cancel.
class Beta {
 public:
  using Options = EventOptions;

  /// The two broadcast together.
  Beta(const Operand& concentration1, const Operand& concentration0, Options options = {});

  Tensor concentration1() const { return alpha_; }
  Tensor concentration0() const { return beta_; }
  int event_dims() const { return event_dims_; }

  /// The mean.
  Tensor greedy() const;
  /// A sample is never exactly 0 or 1.
  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  /// With pathwise gradients, by way of two gamma samples.
  Tensor rsample(const SampleOptions& options = {}) const;
  Sample rsample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Tensor alpha_, beta_;
  int event_dims_;
};

Tensor kl_divergence(const Beta& p, const Beta& q);

}  // namespace sheaf::dist
