#include "cuda/kernels/radix_sort.h"

#include <cub/device/device_radix_sort.cuh>
#include <utility>

#include "cuda/kernels/cub_call.cuh"

namespace sheaf::detail::cu {

PairSorter::PairSorter(const Queue& queue, std::int64_t count)
    : queue_(queue),
      count_(count),
      keys_(queue, 2 * count),
      values_(queue, 2 * count),
      front_{keys_.data(), values_.data()},
      back_{keys_.data() + count, values_.data() + count} {}

void PairSorter::sort(const char* op, int bits) {
  call_cub(op, queue_, [&](void* storage, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, front_.keys, back_.keys, front_.values, back_.values, count_,
                                           0, bits, queue_.stream);
  });
  std::swap(front_, back_);
}

}  // namespace sheaf::detail::cu
