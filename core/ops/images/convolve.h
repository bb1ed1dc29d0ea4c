#pragma once

#include <array>

#include "core/jobs/kinds/windows.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

/// By Convolution::Part.
using ConvolutionParts = std::array<Tensor, 3>;

/// Works out the part that `form` wants from the other two, with its gradients. They and the bias have been checked.
Tensor convolve(const char* op, const Convolution& form, const ConvolutionParts& parts, const Tensor& bias = {});

}  // namespace sheaf::detail
