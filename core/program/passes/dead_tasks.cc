#include <algorithm>

#include "core/program/passes/passes.h"

namespace sheaf::detail {

void drop_dead_tasks(Program& program) {
  std::vector<bool> is_read_later(program.buffers.size());
  const auto is_wanted = [&](const Extent& extent) {
    const int buffer = program.temporary_at(extent.begin);
    return extent.changes() && (buffer < 0 || is_read_later[buffer]);
  };
  std::vector<int> live;
  for (int i = static_cast<int>(program.tasks.size()) - 1; i >= 0; --i) {
    const Task& task = program.tasks[i];
    if (!task.may_refuse() && std::ranges::none_of(task.extents(), is_wanted)) continue;
    live.push_back(i);
    for (const Extent& extent : task.extents()) {
      const int buffer = program.buffer_at(extent.begin);
      if (buffer >= 0 && extent.use != Use::write) is_read_later[buffer] = true;
    }
  }
  std::ranges::reverse(live);
  program.arrange(live);
}

}  // namespace sheaf::detail
