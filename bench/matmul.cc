// Linear layers, as rows by outputs by inputs. They fall on both sides of the CPU back end's switch to oneDNN.

#include "bench/workloads.h"

namespace sheaf::bench {

void add_matmul(Device device) {
  for (const Shape& size : {Shape{1, 64, 64}, Shape{64, 64, 17}, Shape{64, 64, 64}, Shape{256, 12, 256},
                            Shape{128, 128, 128}, Shape{256, 256, 256}, Shape{1024, 1024, 1024}}) {
    add("linear", size, device, [=](benchmark::State& state) {
      const Tensor x = randn({size[0], size[2]}, {.device = device}),
                   weight = randn({size[1], size[2]}, {.device = device});
      const Tensor bias = randn({size[1]}, {.device = device});
      measure(state, device, [&] { benchmark::DoNotOptimize(linear(x, weight, bias)); });
      state.counters["FLOP"] = {2 * static_cast<double>(size.numel()), benchmark::Counter::kIsIterationInvariantRate};
    });
  }
}

}  // namespace sheaf::bench
