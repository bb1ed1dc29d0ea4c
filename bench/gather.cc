// Two Dicts with this many small tensors each. Ten times the leaves should take ten times as long.

#include "bench/workloads.h"

namespace sheaf::bench {

void add_gather(Device device) {
  for (const int leaves : {10'000, 100'000}) {
    add("gather", {leaves}, device, [=](benchmark::State& state) {
      Dict first, second;
      for (int i = 0; i < leaves; ++i) {
        first.set(std::to_string(i), zeros({2}, {.device = device}));
        second.set(std::to_string(leaves - 1 - i), zeros({2}, {.device = device}));
      }
      const std::vector<Value> parts = {first, second};
      measure(state, device, [&] { benchmark::DoNotOptimize(parallel::gather(parts, device)); });
    });
  }
}

}  // namespace sheaf::bench
