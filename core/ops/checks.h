#pragma once

// Checks that many ops share.

#include "core/base/fail.h"
#include "core/tensor/impl.h"
#include "sheaf/ops/copy.h"

namespace sheaf::detail {

[[noreturn]] void refuse_devices(const char* op, Device a, Device b);

inline void require_same_device(const char* op, const TensorImpl& a, const TensorImpl& b) {
  if (a.device != b.device) refuse_devices(op, a.device, b.device);
}

inline void require_floating_point(const char* op, DType dtype) {
  if (!is_floating_point(dtype)) fail("{}: needs a floating-point tensor, got {}; convert it with to()", op, dtype);
}

inline bool goes_anywhere(const TensorImpl& tensor) { return tensor.rank() == 0 && tensor.device.is_cpu(); }

/// `x` on the device of `anchor`. Unless it `goes_anywhere`, it must be there already.
inline Tensor beside(const char* op, const TensorImpl& anchor, const Tensor& x) {
  if (!goes_anywhere(impl(x))) require_same_device(op, anchor, impl(x));
  return to(x, anchor.device);
}

/// Throws if an integer type cannot hold `value`.
void require_fits(const char* op, Scalar value, DType dtype);

/// Submits a Bounds job, which explains the arguments.
void check_bounds(const char* op, const Tensor& values, std::int64_t first, std::int64_t last, const char* message,
                  std::int64_t note = 0);

inline bool has_same_elements(const TensorImpl& a, const TensorImpl& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

/// Just past the last element, of a tensor that has any.
const void* end_of(const TensorImpl& tensor);

/// Checks that `target` may be written in place, and returns whether the write is to be recorded.
bool check_writable(const char* op, const TensorImpl& target, bool source_wants_grad);

/// `source`, or a copy of it if writing to `target` could change it before it is read.
Tensor safe_from_writes(const Tensor& source, const TensorImpl& target);

/// Finishes a recorded in-place op: `target` takes the values and the history of `result`, its out-of-place form.
void become(const Tensor& target, const Tensor& result);

}  // namespace sheaf::detail
