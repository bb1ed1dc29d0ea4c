#pragma once

// What the distributions share. Each has:
//
//   sample()                 a draw, without gradients
//   sample_with_log_prob()   the same, with its log-probability as `log_prob` would give it
//   log_prob(value)
//   greedy()                 the action to take when not exploring
//
// Parameters are not checked for sense, since that would wait for the device: a negative scale gives NaN.

#include <optional>

#include "sheaf/random.h"

namespace sheaf::dist {

struct EventOptions {
  /// How many of the last axes make up one event. Log-probabilities, entropies and divergences are summed over them.
  int event_dims = 0;
};

struct SampleOptions {
  /// Leading axes, for several samples at once.
  Shape sample_shape = {};
  std::optional<Generator> generator = {};
  /// Noise of your own, in place of those two: standard normal, or uniform on [0, 1) for Categorical and Bernoulli.
  /// Beta takes none.
  Tensor noise = {};
};

/// `auto [action, log_prob] = policy.rsample_with_log_prob();`.
struct Sample {
  Tensor value = {}, log_prob = {};
};

}  // namespace sheaf::dist
