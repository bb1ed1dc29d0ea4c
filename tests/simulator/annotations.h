#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace sheaf::simulator {

/// From this point of `stream` on, the first `used` bytes of a block hold NaN and the rest is out of bounds.
void annotate_block(int device, cudaStream_t stream, void* data, std::size_t used, std::size_t capacity);

}  // namespace sheaf::simulator
