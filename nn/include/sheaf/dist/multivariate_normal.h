#pragma once

#include "sheaf/dist/sample.h"

namespace sheaf::dist {

/// A Gaussian over the last axis, whose elements may be correlated. `event_dims` counts any further axes of an event.
class MultivariateNormal {
 public:
  using Options = EventOptions;

  /// `loc` is [..., n] and the matrix [..., n, n]. The leading axes broadcast.
  MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix, Options options = {});
  /// From the covariance's Cholesky factor, which is faster. Only its lower triangle is read.
  static MultivariateNormal from_scale_tril(const Tensor& loc, const Tensor& scale_tril, Options options = {});

  Tensor loc() const { return loc_; }
  /// With the leading axes that it was given.
  Tensor scale_tril() const;
  Tensor covariance_matrix() const;
  int event_dims() const { return event_dims_; }

  Tensor greedy() const { return loc_; }
  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  /// `loc + scale_tril @ noise`, with gradients.
  Tensor rsample(const SampleOptions& options = {}) const;
  Sample rsample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  friend Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);
  MultivariateNormal(const Tensor& loc, const Tensor& matrix, bool is_factor, Options options);

  /// The sum over the events, in the type of `loc`.
  Tensor finished(const Tensor& terms) const;

  /// The factor is in the compute type, and may have anything above its diagonal.
  Tensor loc_, factor_;
  int event_dims_;
};

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);

}  // namespace sheaf::dist
