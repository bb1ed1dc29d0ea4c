#pragma once

#include "sheaf/tensor.h"

namespace sheaf {

/// A contiguous copy.
Tensor clone(const Tensor& x);
/// `x` itself if it is contiguous, else a copy that is.
Tensor contiguous(const Tensor& x);

/// `x` itself if it already fits, else a converted copy. Gradients flow back across both changes. A real becomes an
/// integer by truncation, with NaN as 0.
Tensor to(const Tensor& x, Device device, DType dtype);
Tensor to(const Tensor& x, Device device);
Tensor to(const Tensor& x, DType dtype);

}  // namespace sheaf
