#pragma once

#include <cstdlib>

namespace sheaf::detail {

/// How many processes a launcher says that it has started: 0 with no launcher, and 1 if it does not say.
inline long launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name)) return std::strtol(count, nullptr, 10);
  }
  return std::getenv("PMIX_RANK") != nullptr ? 1 : 0;
}

}  // namespace sheaf::detail
