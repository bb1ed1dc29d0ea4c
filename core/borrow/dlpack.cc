#include <algorithm>
#include <cstring>
#include <span>

#include "core/base/fail.h"
#include "core/borrow/blob.h"
#include "core/borrow/dlpack_abi.h"
#include "core/tensor/impl.h"
#include "sheaf/accessor.h"

namespace sheaf {

using namespace detail;
using dlpack::DeviceType, dlpack::TypeCode;

namespace {

/// In the order of DType.
constexpr dlpack::Type types[] = {
    {TypeCode::boolean, 8}, {TypeCode::unsigned_integer, 8}, {TypeCode::integer, 32}, {TypeCode::integer, 64},
    {TypeCode::real, 16},   {TypeCode::bfloat, 16},          {TypeCode::real, 32},    {TypeCode::real, 64}};

DType dtype_for(dlpack::Type type) {
  const auto* found = std::ranges::find(types, type);
  if (found != std::end(types)) return static_cast<DType>(found - types);
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const auto code = static_cast<std::size_t>(type.code);
  fail(
      "from_dlpack: sheaf has no {}{}{}; have the producer convert it to bool, uint8, int32, int64 or a float of 16 "
      "bits or more",
      code < std::size(kinds) ? kinds[code] : fmt::format("type {} of width ", code), type.bits,
      type.lanes == 1 ? "" : fmt::format("x{}", type.lanes));
}

Device device_for(const dlpack::Array& array) {
  switch (array.device_type) {
    case DeviceType::cpu:
    case DeviceType::cuda_host: return {};
    case DeviceType::cuda:
    case DeviceType::cuda_managed: return Device::cuda(array.device_id);
  }
  fail("from_dlpack: device type {} is neither the CPU nor CUDA; have the producer move it",
       static_cast<int>(array.device_type));
}

/// By its bytes, since the caller wrote it as another type.
template <class Struct>
Struct read(const void* managed) {
  if (managed == nullptr) fail("from_dlpack: the pointer is null");
  Struct result;
  std::memcpy(static_cast<void*>(&result), managed, sizeof result);
  return result;
}

template <class Managed>
Tensor take_over(void* address, const Managed& managed, bool is_read_only) {
  const dlpack::Array& array = managed.array;
  if (array.rank < 0 || array.rank > max_rank)
    fail("from_dlpack: a tensor has 0 to {} axes, got {}", max_rank, array.rank);
  if (array.rank > 0 && array.shape == nullptr) fail("from_dlpack: there are {} axes but no shape", array.rank);
  const auto rank = static_cast<std::size_t>(array.rank);
  BlobOptions options = {dtype_for(array.type), device_for(array)};
  if (array.strides != nullptr) options.strides = Shape(std::span(array.strides, rank));
  if (managed.deleter != nullptr)
    options.deleter = [address, deleter = managed.deleter](void* /*data*/) { deleter(static_cast<Managed*>(address)); };
  const char* data = array.data != nullptr ? static_cast<const char*>(array.data) + array.byte_offset : nullptr;
  return borrow("from_dlpack", data, is_read_only, std::span(array.shape, rank), options);
}

template <class Managed>
Managed* lend(const Tensor& x) {
  struct Export {
    Managed managed;
    Shape shape, strides;
    std::shared_ptr<void> exposure;
  };
  const TensorImpl& self = impl(x);
  // Whatever autograd has saved of it so far may now change unseen.
  lend(self, self.storage->is_read_only ? Use::read : Use::update);
  auto* lent = new Export{{}, self.shape, self.strides, expose(x)};
  // Every cpu:N is the same memory.
  lent->managed.array = {self.numel > 0 ? self.data : nullptr,
                         self.device.is_cuda() ? DeviceType::cuda : DeviceType::cpu,
                         self.device.is_cuda() ? self.device.index() : 0,
                         self.rank(),
                         types[static_cast<int>(self.dtype)],
                         lent->shape.begin(),
                         lent->strides.begin(),
                         0};
  lent->managed.context = lent;
  lent->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  return &lent->managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) { return take_over(managed, read<dlpack::Legacy>(managed), false); }

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  // Another major version may have another layout and size.
  const auto major = read<std::uint32_t>(managed);
  if (major != 1) fail("from_dlpack: sheaf reads DLPack 1, got version {}; ask the producer for that", major);
  const auto versioned = read<dlpack::Versioned>(managed);
  return take_over(managed, versioned, (versioned.flags & dlpack::Versioned::read_only) != 0);
}

DLManagedTensor* to_dlpack(const Tensor& x) {
  if (impl(x).storage->is_read_only)
    fail("to_dlpack: the memory is read-only, which this struct cannot say; use to_dlpack_versioned, or a clone()");
  return reinterpret_cast<DLManagedTensor*>(lend<dlpack::Legacy>(x));
}

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x) {
  auto* managed = lend<dlpack::Versioned>(x);
  managed->major = 1;
  managed->flags = impl(x).storage->is_read_only ? dlpack::Versioned::read_only : 0;
  return reinterpret_cast<DLManagedTensorVersioned*>(managed);
}

}  // namespace sheaf
