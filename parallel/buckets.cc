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
        places_[i].push_back(place_in(flat.at(offset), flat.storage->hold(), tensors[i].shape(), dtype, device));
        offset += room_for(impl(tensors[i]));
      }
    }
  }
}

}  // namespace sheaf::detail
