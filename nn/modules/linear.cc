#include "sheaf/nn/linear.h"

#include <cmath>

#include "core/base/fail.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  if (in_features < 0 || out_features < 0)
    detail::fail("Linear: sizes cannot be negative, got {} and {}", in_features, out_features);
  const double bound = in_features > 0 ? 1 / std::sqrt(in_features) : 0;
  const auto make = [&](const Shape& shape) {
    return Parameter(init::uniform_(empty(shape, {options.dtype, options.device}), -bound, bound));
  };
  weight = make({out_features, in_features});
  if (options.bias) bias = make({out_features});
}

Tensor Linear::operator()(const Tensor& x) const {
  const detail::ModuleScope scope(*this);
  return linear(x, weight, bias);
}

void Linear::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string Linear::describe() const {
  return fmt::format("Linear({}, {}{})", weight.size(1), weight.size(0), bias.defined() ? "" : ", no bias");
}

}  // namespace sheaf::nn
