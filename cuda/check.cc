#include "cuda/check.h"

#include "core/base/fail.h"

namespace sheaf::detail::cu {
namespace {

const char* remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation: return "; free some tensors or call empty_cache";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion: return "; rebuild sheaf on this machine, or update the driver";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorAssert:
    case cudaErrorLaunchFailure:
      return "; an earlier kernel may be the cause, and the GPU is unusable until the program restarts";
    default: return "";
  }
}

}  // namespace

void throw_status(const char* op, cudaError_t status) {
  int device = 0;
  cudaGetDevice(&device);
  cudaGetLastError();
  const std::string message = fmt::format("{}: CUDA error {} on cuda:{}: {}{}", op, static_cast<int>(status), device,
                                          cudaGetErrorString(status), remedy_for(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemoryError(message);
  throw Error(message);
}

}  // namespace sheaf::detail::cu
