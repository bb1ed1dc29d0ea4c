#pragma once

// Every workload goes through the public API, and allocates its results as a user's call would.

#include <benchmark/benchmark.h>
#include <sheaf/sheaf.h>

#include <functional>
#include <string>

namespace sheaf::bench {

/// Registers "name/sizes/device".
void add(const std::string& name, const Shape& sizes, Device device,
         const std::function<void(benchmark::State&)>& workload);

/// Times `step` once it is warm. A GPU's queue fills and is drained within the timed part.
template <class Step>
void measure(benchmark::State& state, Device device, const Step& step) {
  step();
  synchronize(device);
  const int batch = device.is_cuda() ? 100 : 1;
  while (state.KeepRunningBatch(batch)) {
    for (int i = 0; i < batch; ++i) step();
    if (device.is_cuda()) synchronize(device);
  }
}

void add_extractor(Device device);
void add_files(Device device);
void add_gather(Device device);
void add_matmul(Device device);
void add_training(Device device);

}  // namespace sheaf::bench
