#pragma once

// Lets the simulator, and AddressSanitizer under it, see through the cache. A block changes hands in the order of a
// stream, not when the host says so, and so must its poisoning.

#include <cuda_runtime_api.h>

#include <cstddef>

#ifdef SHEAF_SIMULATED
#include "tests/simulator/annotations.h"
#endif

namespace sheaf::detail::cu {

#ifdef SHEAF_SIMULATED
using simulator::annotate_block;
#else
/// From this point of `stream` on, only the first `used` bytes may be touched, and they hold no value yet.
inline void annotate_block(int /*device*/, cudaStream_t /*stream*/, void* /*data*/, std::size_t /*used*/,
                           std::size_t /*capacity*/) {}
#endif

}  // namespace sheaf::detail::cu
