#pragma once

#include "sheaf/nn/module.h"
#include "sheaf/random.h"

namespace sheaf::nn {

/// Zeroes each element with chance `p`, and divides the others by `1 - p`.
Tensor dropout(const Tensor& x, double p = 0.5, const std::optional<Generator>& generator = {});

/// `dropout` while training, and nothing after `eval`.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  Tensor operator()(const Tensor& x) const { return is_training() ? dropout(x, p_) : x; }
  std::string describe() const override;

 private:
  double p_;
};

}  // namespace sheaf::nn
