// Masks, positions and the first steps of a backward pass are the same at every call.

#include <algorithm>

#include "core/program/passes/passes.h"

namespace sheaf::detail {

void hoist_constants(Program& program) {
  std::vector<int> writes(program.buffers.size());
  for (const Task& task : program.tasks) {
    for (const Extent& extent : task.extents()) {
      if (const int buffer = program.buffer_at(extent.begin); buffer >= 0) writes[buffer] += extent.changes() ? 1 : 0;
    }
  }
  std::vector<bool> is_constant(program.buffers.size());
  const auto allows = [&](const Extent& extent) {
    const int buffer = program.temporary_at(extent.begin);
    return buffer >= 0 && (extent.changes() ? writes[buffer] == 1 && extent.use == Use::write : is_constant[buffer]);
  };
  std::vector<int> left;
  for (int i = 0; i < std::ssize(program.tasks); ++i) {
    Task& task = program.tasks[i];
    if (task.may_refuse() || !std::ranges::all_of(task.extents(), allows)) {
      left.push_back(i);
      continue;
    }
    for (const Extent& extent : task.extents()) is_constant[program.buffer_at(extent.begin)] = true;
    program.setup.push_back(std::move(task));
  }
  program.arrange(left);
}

}  // namespace sheaf::detail
