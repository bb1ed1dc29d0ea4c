// Takes the place of `cuda/` in a build without the CUDA Toolkit.

#include "core/backend/backend.h"
#include "core/fail.h"

namespace sheaf {

int gpu::device_count() { return 0; }

detail::Backend& detail::cuda_backend() {
  fail("cuda: this sheaf was built without CUDA; install the CUDA Toolkit (12 or 13), put nvcc on PATH and rebuild");
}

}  // namespace sheaf
