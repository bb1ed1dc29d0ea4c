#pragma once

#include <optional>

#include "sheaf/random.h"

namespace sheaf::dist {

struct NormalOptions {
  /// How many of the last axes make up one event: log-probabilities and entropies are summed over them.
  int event_dims = 0;
};

struct SampleOptions {
  /// Leading axes, for several samples at once.
  Shape sample_shape = {};
  std::optional<Generator> generator = {};
};

/// The Gaussian distribution. The scale is not checked, since that would wait for the device: a negative one gives NaN.
class Normal {
 public:
  /// The two broadcast together.
  Normal(const Operand& loc, const Operand& scale, NormalOptions options = {});

  Tensor loc() const { return loc_; }
  Tensor scale() const { return scale_; }

  /// Without gradients.
  Tensor sample(const SampleOptions& options = {}) const;
  /// `loc + scale * noise`, with gradients.
  Tensor rsample(const SampleOptions& options = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Tensor loc_, scale_;
  int event_dims_;
};

}  // namespace sheaf::dist
