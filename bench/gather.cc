// Two Dicts with this many small tensors each. Ten times the leaves should take ten times as long.

#include "bench/workloads.h"

namespace sheaf::bench {

void add_gather() {
  add("gather", {{10'000}, {100'000}}, [](const Run& run) {
    const std::int64_t leaves = run.size[0];
    Dict first, second;
    for (std::int64_t i = 0; i < leaves; ++i) {
      first.set(std::to_string(i), zeros({2}, {.device = run.device}));
      second.set(std::to_string(leaves - 1 - i), zeros({2}, {.device = run.device}));
    }
    const std::vector<Value> parts = {first, second};
    run.measure([&] { return parallel::gather(parts, run.device); });
  });
}

}  // namespace sheaf::bench
