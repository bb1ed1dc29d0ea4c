#pragma once

#include <vector>

#include "core/program/schedule.h"

namespace sheaf::detail {

/// Gives every buffer real memory, and the tasks real addresses. Returns the memory of the temporaries.
std::vector<Ref<Storage>> place_buffers(Program& program, const std::vector<Turn>& turns);

}  // namespace sheaf::detail
