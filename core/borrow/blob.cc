#include "core/borrow/blob.h"

#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "core/tensor/impl.h"

namespace sheaf {

using namespace detail;

namespace {

/// The bytes from the first element to the end of the last.
std::size_t extent(const char* op, const Shape& shape, const Shape& strides, DType dtype) {
  if (strides.size() != shape.size()) fail("{}: shape {} needs a stride for each axis, got {}", op, shape, strides);
  if (shape.numel() == 0) return 0;
  __int128 elements = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0 && shape[axis] > 1)
      fail("{}: strides cannot be negative, got {}; borrow it in forward order, and flip() that", op, strides);
    elements += static_cast<__int128>(shape[axis] - 1) * strides[axis];
  }
  if (elements > std::int64_t{1} << 56)
    fail("{}: shape {} with strides {} spans over 2^56 elements", op, shape, strides);
  return static_cast<std::size_t>(elements) * element_size(dtype);
}

/// Calls a user's deleter at its end.
class Loan : Immovable {
 public:
  Loan(void* data, Device device, std::function<void(void*)> deleter)
      : device_(device), release_([data, deleter = std::move(deleter)] { deleter(data); }) {}
  ~Loan() { device_.is_cuda() ? after_queued_work(device_, std::move(release_)) : release_(); }

 private:
  Device device_;
  std::function<void()> release_;
};

Tensor from_untyped_blob(const void* data, bool is_read_only, const Shape& shape, const BlobOptions& options) {
  if (!options.dtype) fail("from_blob: the pointer does not say what the elements are; pass {{.dtype = ...}}");
  return borrow("from_blob", data, is_read_only, shape, options);
}

}  // namespace

Tensor detail::borrow(const char* op, const void* data, bool is_read_only, const Shape& shape,
                      const BlobOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  Shape strides = options.strides.value_or(contiguous_strides(shape));
  const std::size_t bytes = extent(op, shape, strides, dtype);
  // No element depends on these, and producers leave anything there.
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (bytes == 0 || shape[axis] == 1) strides[axis] = contiguous_strides(shape)[axis];
  }

  void* first = const_cast<void*>(data);
  std::shared_ptr<Tensor> stand_in;
  if (bytes == 0) {
    // The pointer may be null, which kernels never see.
    stand_in = std::make_shared<Tensor>(allocate(shape, dtype, options.device));
    first = impl(*stand_in).data;
  } else if (data == nullptr) {
    fail("{}: the pointer is null, but the shape is {}", op, shape);
  } else if (reinterpret_cast<std::uintptr_t>(data) % element_size(dtype) != 0) {
    fail("{}: {} needs an address that is a multiple of {}, got {}; copy the data to aligned memory", op, dtype,
         element_size(dtype), data);
  } else if (options.device.is_cuda()) {
    require_on_gpu(op, data, options.device);
  }

  std::shared_ptr<void> owner = stand_in;
  if (options.deleter) {
    owner = std::make_shared<Loan>(const_cast<void*>(data), options.device,
                                   [stand_in, deleter = options.deleter](void* lent) { deleter(lent); });
  }
  Ref<Storage> storage(new Storage(options.device, first, bytes, std::move(owner)));
  storage->exposures = 1;
  storage->is_read_only = is_read_only;
  return TensorAccess::adopt(new TensorImpl(std::move(storage), first, dtype, shape, strides, false));
}

Tensor detail::from_typed_blob(const void* data, DType dtype, bool is_read_only, const Shape& shape,
                               BlobOptions options) {
  options.dtype = options.dtype.value_or(dtype);
  if (element_size(*options.dtype) != element_size(dtype)) {
    fail("from_blob: the pointer is to {}, but the dtype is {}; borrow it as it is, and convert with to()", dtype,
         *options.dtype);
  }
  return borrow("from_blob", data, is_read_only, shape, options);
}

Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options) {
  return from_untyped_blob(data, false, shape, options);
}

Tensor from_blob(const void* data, const Shape& shape, const BlobOptions& options) {
  return from_untyped_blob(data, true, shape, options);
}

}  // namespace sheaf
