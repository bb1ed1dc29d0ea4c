#pragma once

#include <optional>

#include "sheaf/tensor.h"

namespace sheaf {

/// Running sums and products along `dim`. Integers and bools give i64.
Tensor cumsum(const Tensor& x, int dim);
Tensor cumprod(const Tensor& x, int dim);

struct GaeOptions {
  double gamma = 0.99;
  double lmbda = 0.95;
  /// Give it: nothing in a shape tells time from environments, and [time, environments, 1] needs 0. The default is
  /// TorchRL's, -2, for [..., time, 1]. A vector's only axis is its time.
  std::optional<int> time_dim = {};
};

struct Advantages {
  Tensor advantage;
  /// The advantage plus the value.
  Tensor value_target;
};

/// Generalised advantage estimation, in one kernel and without gradients. All five tensors have one shape. The bool
/// `done` marks an episode's last step, and `terminated` one after which the next value does not count.
Advantages gae(const Tensor& reward, const Tensor& value, const Tensor& next_value, const Tensor& done,
               const Tensor& terminated, const GaeOptions& options = {});

}  // namespace sheaf
