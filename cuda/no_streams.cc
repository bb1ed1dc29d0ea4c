// <sheaf/gpu.h> in a build without the CUDA Toolkit, where asking for the back end throws and says how to get it.

#include "core/backend/backend.h"
#include "sheaf/gpu.h"

namespace sheaf::gpu {

Stream current_stream(Device /*device*/) {
  detail::cuda_backend();
  return nullptr;
}

StreamGuard::StreamGuard(Device /*device*/, Stream /*stream*/) { detail::cuda_backend(); }

StreamGuard::~StreamGuard() = default;

}  // namespace sheaf::gpu
