#pragma once

#include "core/backend/backend.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

/// `activation(linear(x, weight, bias))`, as one op with one result.
Tensor activated_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation);

}  // namespace sheaf::detail
