#include "parallel/buckets.h"

#include "core/tensor/impl.h"
#include "sheaf/ops/creation.h"

namespace sheaf::detail {
namespace {

/// The elements that a tensor takes up, so that the next is aligned for vector loads.
std::int64_t room_for(const TensorImpl& tensor) {
  const auto unit = static_cast<std::int64_t>(64 / element_size(tensor.dtype));
  return (tensor.numel / unit + (tensor.numel % unit != 0 || tensor.numel == 0 ? 1 : 0)) * unit;
}

Tensor part_of(const TensorImpl& flat, std::int64_t offset, const TensorImpl& model) {
  void* data = flat.at(offset);
  Ref<Storage> storage(new Storage(flat.device, data, static_cast<std::size_t>(model.numel) * element_size(model.dtype),
                                   std::make_shared<Ref<Storage>>(flat.storage)));
  return TensorAccess::adopt(
      new TensorImpl(std::move(storage), data, model.dtype, model.shape, contiguous_strides(model.shape), false));
}

}  // namespace

Buckets::Buckets(const std::vector<Tensor>& tensors, const std::vector<Device>& devices, std::size_t full_bytes)
    : places_(tensors.size()) {
  for (std::size_t first = tensors.size(); first-- > 0;) {
    if (!tensors[first].defined() || has(first)) continue;
    const DType dtype = tensors[first].dtype();
    Bucket& bucket = buckets_.emplace_back();
    std::int64_t size = 0;
    for (std::size_t i = first + 1; i-- > 0;) {
      if (!tensors[i].defined() || tensors[i].dtype() != dtype) continue;
      bucket.members.push_back(i);
      size += room_for(impl(tensors[i]));
      if (static_cast<std::size_t>(size) * element_size(dtype) >= full_bytes) break;
    }
    for (const Device device : devices) {
      const TensorImpl& flat = impl(bucket.flat.emplace_back(zeros({size}, {dtype, device})));
      std::int64_t offset = 0;
      for (const std::size_t i : bucket.members) {
        places_[i].push_back(part_of(flat, offset, impl(tensors[i])));
        offset += room_for(impl(tensors[i]));
      }
    }
  }
}

}  // namespace sheaf::detail
