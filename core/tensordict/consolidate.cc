// One buffer for all tensors, and moves between devices.

#include "core/autograd/node.h"
#include "core/ops/map.h"
#include "core/tensordict/tree.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Each tensor starts at a multiple of this, so that vector loads suit them all.
constexpr std::int64_t alignment = 64;

std::int64_t padded(std::int64_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

/// A contiguous tensor of any type, `offset` bytes into `buffer`.
Tensor placed(const TensorImpl& buffer, std::int64_t offset, DType dtype, const Shape& shape) {
  void* data = static_cast<char*>(buffer.data) + offset;
  return TensorAccess::adopt(new TensorImpl(buffer.storage, data, dtype, shape, contiguous_strides(shape), false));
}

/// The tree with its tensors laid out one after another in `buffer`.
TensorDict laid_out(const TensorDict& td, const Tensor& buffer, bool copies) {
  std::int64_t offset = 0;
  return map_tensors(td, [&](const Tensor& x) {
    const TensorImpl& source = impl(x);
    Tensor place =
        placed(impl(buffer), std::exchange(offset, offset + padded(source.bytes())), source.dtype, source.shape);
    if (copies) copy_elements(impl(place), source);
    return place;
  });
}

/// The bytes of a TensorDict that is still laid out as `consolidate` left it; undefined for any other.
Tensor consolidated_bytes(const TensorDict& td) {
  const TensorImpl* first = nullptr;
  std::int64_t end = 0, count = 0;
  bool is_packed = true;
  for_each_tensor(td, [&](const Tensor& x) {
    const TensorImpl& leaf = impl(x);
    if (count++ == 0) first = &leaf;
    is_packed = is_packed && leaf.storage == first->storage && leaf.is_contiguous && !wants_grad(x) &&
                static_cast<char*>(leaf.data) - static_cast<char*>(first->data) == padded(end);
    end = padded(end) + leaf.bytes();
  });
  return is_packed && count > 1 ? placed(*first, 0, DType::u8, {end}) : Tensor();
}

}  // namespace

TensorDict TensorDict::consolidate() const {
  std::optional<Device> device;
  std::int64_t bytes = 0;
  for_each_tensor(*this, [&](const Tensor& x) {
    if (device && *device != x.device())
      fail("consolidate: the tensors are on {} and {}; move them with to()", *device, x.device());
    device = x.device();
    bytes += padded(impl(x).bytes());
  });
  return laid_out(*this, zeros({bytes}, {DType::u8, device}), true);
}

TensorDict TensorDict::to(Device device) const {
  const Tensor bytes = consolidated_bytes(*this);
  if (bytes.defined() && bytes.device() != device) return laid_out(*this, bytes.to(device), false);
  return map_tensors(*this, [&](const Tensor& x) { return x.to(device); });
}

}  // namespace sheaf
