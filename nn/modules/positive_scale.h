#pragma once

#include <functional>
#include <string>
#include <tuple>

#include "core/kernels/settings.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

/// A scale mapping with its lower bound.
class PositiveScale {
 public:
  PositiveScale(const char* op, const std::string& mapping, double lower_bound);

  /// The definition, in ordinary ops. Custom mappings run this way, and tests hold the kernel to it.
  Tensor composed(const Tensor& raw) const;
  /// The location and the scale from the two halves of `x`'s last axis.
  std::tuple<Tensor, Tensor> extract(const Tensor& x) const;

  std::string describe() const;

 private:
  std::string name_;
  ScaleRule rule_;
  std::function<Tensor(const Tensor&)> custom_;
};

}  // namespace sheaf::detail
