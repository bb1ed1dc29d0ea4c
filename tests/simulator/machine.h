#pragma once

// The state that all parts of the simulator share. One lock guards it all, and kernels run under that lock on
// whichever thread waits for them.

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>
#include <string_view>

#include "tests/simulator/simulator.h"

namespace sheaf::simulator {

inline constexpr int max_devices = 8;

struct Machine {
  int devices;
  Schedule schedule;
  Counters counters;
  /// Not cudaSuccess once a kernel has crashed there.
  cudaError_t health[max_devices];
  bool has_context[max_devices] = {};
  int nccl_version = 22809;
};

Machine& machine();
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_machine();

inline thread_local int current_device = 0;
/// What cudaGetLastError gives next.
inline thread_local cudaError_t last_error = cudaSuccess;

/// Runs a call of the runtime: under the lock, unless the device is lost, and remembering a failure.
template <class Call>
cudaError_t runtime_call(Call call) {
  const auto lock = lock_machine();
  machine().has_context[current_device] = true;
  const cudaError_t health = machine().health[current_device], status = health == cudaSuccess ? call() : health;
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

/// Uses up one chance of an injected failure.
bool should_fail(Failure failure);

[[noreturn]] void violation(std::string_view rule);

inline void require(bool holds, std::string_view rule) {
  if (!holds) violation(rule);
}

/// Queues `work` as a launch on a stream of the current device.
cudaError_t launch_work(cudaStream_t stream, std::function<void()> work);

}  // namespace sheaf::simulator
