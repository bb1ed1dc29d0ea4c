#pragma once

// Keeps this thread's open ranges, where a test can see them.

#include <string>
#include <vector>

#include "tests/simulator/machine.h"

namespace sheaf::simulator {
inline thread_local std::vector<std::string> open_ranges;
}

inline int nvtxRangePushA(const char* name) {
  sheaf::simulator::open_ranges.emplace_back(name);
  return static_cast<int>(sheaf::simulator::open_ranges.size()) - 1;
}

inline int nvtxRangePop() {
  sheaf::simulator::require(!sheaf::simulator::open_ranges.empty(), "an NVTX range ended that this thread never began");
  sheaf::simulator::open_ranges.pop_back();
  return static_cast<int>(sheaf::simulator::open_ranges.size());
}
