#pragma once

// How an op follows an Autocast. The rules are those that PyTorch has for GPUs, on every device.

#include "core/tensor/impl.h"
#include "sheaf/autocast.h"

namespace sheaf::detail {

/// Under an Autocast, a factor of a product in that scope's type. An undefined one stays so.
Tensor lowered(const Tensor& x);

/// The type of the result of an op that an Autocast keeps in f32.
inline DType raised(DType dtype) {
  return is_autocasting() && (dtype == DType::f16 || dtype == DType::bf16) ? DType::f32 : dtype;
}

/// `x` in that type.
inline Tensor raised(const Tensor& x) { return is_autocasting() ? x.to(raised(x.dtype())) : x; }

/// Calls a product with its factors lowered and the Autocast off.
Tensor call_lowered(const auto& product, const auto&... factors) {
  return [&](const auto&... converted) {
    const Autocast off(DType::f32);
    return product(converted...);
  }(lowered(factors)...);
}

}  // namespace sheaf::detail
