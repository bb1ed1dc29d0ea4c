#include "cuda/contexts.h"

#include <cuda.h>

#include "cuda/check.h"
#include "cuda/shared_library.h"
#include "sheaf/runtime.h"

namespace sheaf::detail::cu {
namespace {

/// The runtime cannot ask about a context without making it.
struct Driver {
  SharedLibrary library{"libcuda.so.1", "install NVIDIA's driver"};
  SHEAF_IMPORT(library, cuDevicePrimaryCtxGetState);
};

}  // namespace

bool has_context(int device) {
  static const Driver& driver = *new Driver;
  unsigned flags = 0;
  int is_active = 0;
  return driver.cuDevicePrimaryCtxGetState(device, &flags, &is_active) == CUDA_SUCCESS && is_active != 0;
}

// Once the runtime has answered, the driver is loaded, and so `has_context` cannot throw.
void prefer_existing_context() noexcept {
  int current = 0;
  if (!succeeded(cudaGetDevice(&current)) || has_context(current)) return;
  for (int device = 0; device < gpu::device_count(); ++device) {
    if (has_context(device) && succeeded(cudaSetDevice(device))) return;
  }
}

}  // namespace sheaf::detail::cu
