#pragma once

#include "sheaf/tensor.h"

// Operands share one floating-point type and one device.

namespace sheaf {

/// The matrix product. Leading axes are a batch and broadcast; a vector acts as one row or one column.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `x @ weight.T + bias` in one pass, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace sheaf
