#pragma once

// Sharing memory with other code, without a copy. Needs no DLPack header: bring your own, of any version from 0.6.

#include <functional>
#include <optional>

#include "sheaf/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace sheaf {

struct BlobOptions {
  /// Needed with a `void*`. With a typed pointer, it may name another type of the same size.
  std::optional<DType> dtype = {};
  /// Where the memory is.
  Device device = {};
  /// In elements, and not negative. Row-major by default.
  std::optional<Shape> strides = {};
  /// Gets the pointer, once, when the last tensor on the memory is gone and no queued work uses it. Must not throw.
  /// Without one, keep the memory until the tensors are gone and you have waited for the device.
  std::function<void(void*)> deleter = {};
};

/// A tensor on your memory: it sees your writes, and in-place ops write there. A pointer to const gives a tensor that
/// refuses writes. If this throws, the deleter is not called.
Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options);
Tensor from_blob(const void* data, const Shape& shape, const BlobOptions& options);

namespace detail {
Tensor from_typed_blob(const void* data, DType dtype, bool is_read_only, const Shape& shape, BlobOptions options);
}

template <Element T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) requires(!std::is_const_v<T>) {
  return detail::from_typed_blob(data, dtype_of<T>, false, shape, options);
}

template <Element T>
Tensor from_blob(const T* data, const Shape& shape, const BlobOptions& options = {}) {
  return detail::from_typed_blob(data, dtype_of<T>, true, shape, options);
}

/// Takes over a DLPack tensor, and calls its deleter as `from_blob` would. If this throws, it is still yours.
Tensor from_dlpack(DLManagedTensor* managed);
Tensor from_dlpack(DLManagedTensorVersioned* managed);

/// Lends `x`'s memory, without its history, until the result's deleter is called. On a GPU, the consumer's stream must
/// first wait for sheaf's: see `gpu::Event`.
DLManagedTensor* to_dlpack(const Tensor& x);
/// The same for DLPack 1, which can also say that the memory is read-only.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x);

}  // namespace sheaf
