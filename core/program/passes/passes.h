#pragma once

// Rewrites that leave a program's results as they were. Each works without the others, and is listed in the order in
// which they run.

#include "core/program/program.h"

namespace sheaf::detail {

/// Drops the tasks whose results nothing reads.
void drop_dead_tasks(Program& program);
/// Moves the tasks whose results never change to the set-up.
void hoist_constants(Program& program);
/// Has a matrix product apply the activation that follows it, or that activation's gradient.
void attach_tails(Program& program);
/// Drops the copies that only give values another place.
void drop_copies(Program& program);
/// Joins element-wise tasks into chains.
void fuse_chains(Program& program);
/// On a GPU, gives small sums one launch between them.
void gather_sums(Program& program);

}  // namespace sheaf::detail
