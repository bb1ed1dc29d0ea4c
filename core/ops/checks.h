#pragma once

// Checks that many ops share.

#include "core/base/fail.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

[[noreturn]] void refuse_devices(const char* op, Device a, Device b);

inline void require_same_device(const char* op, const TensorImpl& a, const TensorImpl& b) {
  if (a.device != b.device) refuse_devices(op, a.device, b.device);
}

inline void require_floating_point(const char* op, DType dtype) {
  if (!is_floating_point(dtype)) fail("{}: needs a floating-point tensor, got {}; convert it with to()", op, dtype);
}

/// Throws if an integer type cannot hold `value`.
void require_fits(const char* op, Scalar value, DType dtype);

/// Submits a Bounds job, which explains the arguments.
void check_bounds(const char* op, const Tensor& values, std::int64_t first, std::int64_t last, const char* message,
                  std::int64_t note = 0);

inline bool has_same_elements(const TensorImpl& a, const TensorImpl& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

/// Checks that `target` may be written in place, and returns whether the write is to be recorded.
bool check_writable(const char* op, const TensorImpl& target, bool source_wants_grad);

/// `source`, or a copy of it if writing to `target` could change it before it is read.
Tensor safe_from_writes(const Tensor& source, const TensorImpl& target);

/// Finishes a recorded in-place op: `target` takes the values and the history of `result`, its out-of-place form.
void become(const Tensor& target, const Tensor& result);

}  // namespace sheaf::detail
