#pragma once

// Every workload goes through the public API, and allocates its results as a user's call would.

#include <benchmark/benchmark.h>
#include <sheaf/sheaf.h>

#include <chrono>
#include <functional>
#include <string>

namespace sheaf::bench {

/// One workload, at one size, on one device.
struct Run {
  Tensor randn(const Shape& shape) const { return sheaf::randn(shape, {.device = device}); }

  /// Times `step` once it is warm. A GPU's queue fills and is drained within the timed part. A peer gets `inputs`, and
  /// must return what `step` does. Returns the seconds for one step.
  template <class Step>
  double measure(const Step& step, const TensorDict& inputs = {}) const {
    const int batch = warm_up([&]() -> Value { return std::unwrap_ref_decay_t<decltype(step())>(step()); }, inputs);
    const auto start = std::chrono::steady_clock::now();
    while (state.KeepRunningBatch(batch)) {
      for (int i = 0; i < batch; ++i) benchmark::DoNotOptimize(step());
      if (device.is_cuda()) synchronize(device);
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    state.counters["memory"] = {
        static_cast<double>(memory_stats(device).reserved_bytes), {}, benchmark::Counter::kIs1024};
    return elapsed.count() / static_cast<double>(state.iterations());
  }

  /// What one step reads and writes, and what it computes.
  void count_bytes(std::int64_t bytes) const { state.SetBytesProcessed(state.iterations() * bytes); }
  void count_flops(std::int64_t flops) const {
    state.counters["FLOP"] = {static_cast<double>(flops), benchmark::Counter::kIsIterationInvariantRate};
  }

  /// Returns how many steps to queue between two waits: enough to hide the wait, but only one that is slow.
  int warm_up(const std::function<Value()>& step, const TensorDict& inputs) const;

  benchmark::State& state;
  std::string name;
  Shape size;
  Device device;
};

/// Registers "name/size/device" for each size, on the CPU and, if there are as many `gpus`, on them.
void add(const std::string& name, const std::vector<Shape>& sizes, const std::function<void(const Run&)>& workload,
         int gpus = 1);

void add_edits();
void add_elementwise();
void add_files();
void add_gather();
void add_kernels();
void add_matmul();
void add_policies();
void add_tensordict();

}  // namespace sheaf::bench
