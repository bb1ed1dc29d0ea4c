#pragma once

// Whole updates, as users write them. The benchmarks time them, and the tests on simulated GPUs count their launches.

#include <sheaf/sheaf.h>

#include <functional>

namespace sheaf::bench {

struct Update {
  /// Gives its losses or its results. Its first two calls take their noise from `inputs`, so that a peer can follow.
  std::function<Value()> step;
  /// The weights and the data.
  TensorDict inputs;
};

/// The size is the batch, the observations, the actions and the layers' width.
Update sac_update(const Shape& size, Device device);
Update act_and_value(const Shape& size, Device device);
/// The batch, the actions, the observations, and then each layer's width.
Update ppo_tanh_update(const Shape& size, Device device);
Update ppo_elu_update(const Shape& size, Device device);
/// The time, the batch, the inputs and the hidden size.
Update lstm_update(const Shape& size, Device device);
/// The batch, the time, the width and the heads.
Update transformer_update(const Shape& size, Device device);
/// The rows and the columns.
Update reward_terms(const Shape& size, Device device);

}  // namespace sheaf::bench
