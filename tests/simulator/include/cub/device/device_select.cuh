#pragma once

#include "device_call.cuh"

namespace cub {

struct DeviceSelect {
  template <class T>
  // NOLINTNEXTLINE(readability-identifier-naming)
  static cudaError_t Flagged(void* storage, std::size_t& bytes, const T* in, const bool* flags, T* out,
                             std::int64_t* found, std::int64_t count, cudaStream_t stream) {
    require_apart(in, out, count);
    require_apart(flags, out, count);
    return device_call(storage, bytes, count, stream, [=] {
      *found = 0;
      for (std::int64_t i = 0; i < count; ++i) {
        if (flags[i]) out[(*found)++] = in[i];
      }
    });
  }
};

}  // namespace cub
