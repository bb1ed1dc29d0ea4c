#pragma once

#include <vector>

#include "core/program/schedule.h"

namespace sheaf::detail {

/// The temporaries' memory.
struct Placement {
  std::vector<Ref<Storage>> for_replays, for_setup;
};

/// Gives every buffer real memory, and the tasks real addresses.
Placement place_buffers(Program& program, const std::vector<Turn>& turns);

}  // namespace sheaf::detail
