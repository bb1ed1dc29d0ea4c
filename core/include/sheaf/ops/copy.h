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
/// A non-blocking copy from a GPU to the host gives a pinned tensor.
Tensor to(const Tensor& x, Device device, CopyOptions options);

/// A CPU tensor in page-locked memory, which a GPU can copy to and from while the host goes on: `x` itself if it is
/// pinned, else a contiguous copy. Needs a GPU.
Tensor pin_memory(const Tensor& x);
bool is_pinned(const Tensor& x);

}  // namespace sheaf
