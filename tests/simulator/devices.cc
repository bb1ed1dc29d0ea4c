// The runtime's calls about devices and errors.

#include <cuda.h>

#include <utility>

#include "tests/simulator/libraries.h"
#include "tests/simulator/machine.h"

using namespace sheaf::simulator;

namespace {

bool exists(int device) { return device >= 0 && device < machine().devices; }

/// Neighbouring pairs are peers, so that both kinds of copy occur.
bool are_peers(int a, int b) { return a != b && a / 2 == b / 2; }

CUresult context_state(CUdevice device, unsigned* /*flags*/, int* is_active) {
  const auto lock = lock_machine();
  *is_active = machine().has_context[device] ? 1 : 0;
  return CUDA_SUCCESS;
}

}  // namespace

Symbols sheaf::simulator::driver_symbols() { return {SHEAF_EXPORT(cuDevicePrimaryCtxGetState, context_state)}; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine().devices == 0) return cudaErrorNoDevice;
  *count = machine().devices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!exists(device)) return last_error = cudaErrorInvalidDevice;
  const auto lock = lock_machine();
  current_device = device;
  machine().has_context[device] = true;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return last_error = cudaErrorInvalidDevice;
  *properties = {};
  properties->uuid.bytes[15] = static_cast<char>(device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  if (!exists(device)) return last_error = cudaErrorInvalidDevice;
  require(name == cudaDevAttrMultiProcessorCount || name == cudaDevAttrComputeCapabilityMajor,
          "that attribute is not simulated");
  // With one multiprocessor, a tensor of modest size takes several passes of the grid.
  *value = name == cudaDevAttrMultiProcessorCount ? 1 : 8;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* is_possible, int device, int peer) {
  *is_possible = are_peers(device, peer) ? 1 : 0;
  return cudaSuccess;
}

// Kernels still may not touch the peer's memory: none of sheaf's should.
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  static bool is_enabled[max_devices];
  return runtime_call([&] {
    if (!are_peers(current_device, peer)) return cudaErrorInvalidDevice;
    return std::exchange(is_enabled[current_device], true) ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
  });
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoDevice: return "no device is simulated";
    case cudaErrorInvalidConfiguration: return "invalid launch configuration";
    case cudaErrorInvalidResourceHandle: return "a stream or event of another device";
    case cudaErrorLaunchOutOfResources: return "injected launch failure";
    case cudaErrorLaunchFailure: return "injected kernel crash";
    case cudaErrorStreamCaptureInvalidated: return "injected capture failure";
    default: return "a call broke the runtime's rules";
  }
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
