#pragma once

#include <functional>

#include "tests/simulator/simulator.h"

namespace sheaf::test {

/// What `work` adds to the simulator's counters.
inline simulator::Counters cost_of(const std::function<void()>& work) {
  const simulator::Counters before = simulator::counters();
  work();
  const simulator::Counters after = simulator::counters();
  return {after.launches - before.launches, after.synchronisations - before.synchronisations,
          after.allocations - before.allocations, after.resources - before.resources,
          after.transfers - before.transfers};
}

}  // namespace sheaf::test
