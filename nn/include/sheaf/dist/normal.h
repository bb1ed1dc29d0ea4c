#pragma once

#include "sheaf/dist/sample.h"

namespace sheaf::dist {

/// The Gaussian distribution.
class Normal {
 public:
  using Options = EventOptions;

  /// The two broadcast together.
  Normal(const Operand& loc, const Operand& scale, Options options = {});

  Tensor loc() const { return loc_; }
  Tensor scale() const { return scale_; }
  int event_dims() const { return event_dims_; }
  Tensor greedy() const { return loc_; }

  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  /// `loc + scale * noise`, with gradients.
  Tensor rsample(const SampleOptions& options = {}) const;
  Sample rsample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Tensor loc_, scale_;
  int event_dims_;
};

/// One end of a range: a number, or a tensor of them that broadcasts to the distribution's shape.
struct Bound {
  template <detail::Number T>
  Bound(T value) : number(static_cast<double>(value)) {}
  Bound(Tensor values) : tensor(std::move(values)) {}

  double number = 0;
  /// If defined, it counts. It gets no gradient.
  Tensor tensor;
};

struct TanhNormalOptions {
  Bound low = -1, high = 1;
  int event_dims = 0;
};

/// A Normal squashed by tanh into a range. Its entropy has no closed form: use minus a sample's log-probability.
class TanhNormal {
 public:
  using Options = TanhNormalOptions;

  TanhNormal(const Operand& loc, const Operand& scale, const Options& options = {});

  /// The Normal before the squashing.
  const Normal& base() const { return base_; }
  /// The squashed location. That is the median, and neither the mean nor the mode.
  Tensor greedy() const;

  Tensor sample(const SampleOptions& options = {}) const;
  Sample sample_with_log_prob(const SampleOptions& options = {}) const;
  Tensor rsample(const SampleOptions& options = {}) const;
  /// Exact even where the sample rounds to a bound, since it knows the value before the squashing.
  Sample rsample_with_log_prob(const SampleOptions& options = {}) const;
  /// A value on or past a bound counts as just inside it: by 1e-6 of half the range, or 1e-15 in f64.
  Tensor log_prob(const Tensor& value) const;

 private:
  friend Tensor kl_divergence(const TanhNormal& p, const TanhNormal& q);
  Sample draw(const SampleOptions& options) const;

  Normal base_;
  Bound low_, high_;
};

/// KL(p || q). The two have the same event axes, and the same bounds.
Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const TanhNormal& p, const TanhNormal& q);

}  // namespace sheaf::dist
