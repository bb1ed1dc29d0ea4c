#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "device_call.cuh"

namespace cub {

struct DeviceRadixSort {
  template <class Value>
  // NOLINTNEXTLINE(readability-identifier-naming)
  static cudaError_t SortPairs(void* storage, std::size_t& bytes, const std::uint64_t* keys_in, std::uint64_t* keys_out,
                               const Value* values_in, Value* values_out, std::int64_t count, int begin_bit,
                               int end_bit, cudaStream_t stream) {
    require_apart(keys_in, keys_out, count);
    require_apart(values_in, values_out, count);
    sheaf::simulator::require(begin_bit == 0 && end_bit > 0 && end_bit <= 64, "a radix sort has a bad range of bits");
    return device_call(storage, bytes, count, stream, [=] {
      std::vector<std::pair<std::uint64_t, std::int64_t>> order;
      for (std::int64_t i = 0; i < count; ++i) order.emplace_back(keys_in[i] << (64 - end_bit), i);
      std::sort(order.begin(), order.end());
      for (std::size_t i = 0; i < order.size(); ++i) {
        keys_out[i] = keys_in[order[i].second];
        values_out[i] = values_in[order[i].second];
      }
    });
  }
};

}  // namespace cub
