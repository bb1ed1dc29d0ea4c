#pragma once

#include "sheaf/tensor.h"

// Operands share one floating-point type and one device.

namespace sheaf {

/// The matrix product. Leading axes are a batch and broadcast; a vector acts as one row or one column.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `matmul` for exactly [batch, m, k] and [batch, k, n].
Tensor bmm(const Tensor& a, const Tensor& b);

struct ProductOptions {
  double beta = 1, alpha = 1;
};

/// `beta * input + alpha * bmm(a, b)`, as for an ensemble of Linear layers. With a `beta` of 0, `input` is not read.
Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductOptions options = {});

/// `x @ weight.T + bias` in one pass, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace sheaf
