// Prints what CUDA finds on this machine, for the head of the kit's report.

#include <dlfcn.h>
#include <fmt/format.h>
#include <sheaf/error.h>

#include <cstdio>

#include "cuda/cublas_table.h"

#ifdef SHEAF_HAS_NCCL
#include "cuda/nccl_table.h"
#endif

namespace {

using namespace sheaf::detail::cu;

std::string cuda_version(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }

std::string version_and_file(std::size_t number, auto* function) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(function), &found);
  return fmt::format("{}.{}.{}, from {}", number / 10000, number / 100 % 100, number % 100, found.dli_fname);
}

void describe_library(const char* name, std::string (*load)()) {
  try {
    fmt::print("{}: {}\n", name, load());
  } catch (const sheaf::Error& error) {
    fmt::print("{}: MISSING: {}\n", name, error.what());
  }
}

void describe_gpus() {
  int count = 0, driver = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return fmt::print("GPUs: 0 ({})\n", cudaGetErrorString(status));
  cudaDriverGetVersion(&driver);
  fmt::print("GPUs: {}, with a driver for CUDA {}\n", count, cuda_version(driver));
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, device);
    fmt::print("cuda:{}: {}, sm_{}{}, {} MiB\n", device, gpu.name, gpu.major, gpu.minor, gpu.totalGlobalMem >> 20);
  }
}

}  // namespace

int main() {
  // If a library hangs, what came before it is still shown.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  fmt::print("Built: {}\n", SHEAF_BUILD);
  describe_gpus();
  describe_library("cuBLAS", [] {
    const auto version = Cublas::get().lt.find<decltype(cublasLtGetVersion)>("cublasLtGetVersion");
    return version_and_file(version(), version);
  });
  describe_library("NCCL", []() -> std::string {
#ifdef SHEAF_HAS_NCCL
    int version = 0;
    Nccl::get().ncclGetVersion(&version);
    return version_and_file(static_cast<std::size_t>(version), Nccl::get().ncclGetVersion);
#else
    throw sheaf::Error("sheaf was built without its header");
#endif
  });
}
