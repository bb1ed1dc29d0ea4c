// A copy to or from a whole temporary goes if that temporary can lie on the copy's other side for all its life.

#include <algorithm>

#include "core/kernels/elementwise-inl.h"
#include "core/program/passes/passes.h"

namespace sheaf::detail {
namespace {

bool is_plain_copy(const Task& task) {
  const Map* map = task.as<Map>();
  if (map == nullptr || map->op != MapOp::copy || map->loop.rank != 1) return false;
  const LoopOperand &to = map->loop.operands[0], &from = map->loop.operands[1];
  return from.data != nullptr && to.dtype == from.dtype && to.strides[0] == 1 && from.strides[0] == 1;
}

class CopyDropper {
 public:
  explicit CopyDropper(Program& program) : program_(program), users_(program.users()), is_gone_(program.tasks.size()) {
    // A constant keeps its place, and counts as written before all else.
    for (const Task& task : program.setup) {
      for (const Extent& extent : task.extents()) users_[program.buffer_at(extent.begin)].clear();
    }
  }

  bool drop(int copy) {
    const Extent to = program_.tasks[copy].extents()[0], from = program_.tasks[copy].extents()[1];
    return is_gone_[copy] = to.begin == from.begin || lay(from, to, copy) || lay(to, from, copy);
  }

 private:
  /// Moves the temporary that is `own` to `other`, if nothing could tell.
  bool lay(const Extent& own, const Extent& other, int copy) {
    const int buffer = program_.temporary_at(own.begin);
    if (buffer < 0 || users_[buffer].empty()) return false;
    // A kernel may choose its order of summing by its operands' alignment.
    const Place alignment = program_.device.is_cuda() ? Buffer::alignment : 1;
    const Buffer& whole = program_.buffers[buffer];
    if (own.begin != whole.begin || own.end != whole.end() || other.begin % alignment != 0) return false;
    const auto [first, last] = std::ranges::minmax(users_[buffer]);
    if (own.changes() && first < copy) return false;
    for (int i = first; i <= last; ++i) {
      if (i == copy || is_gone_[i]) continue;
      // Up to the copy, the other side is filled early. From there on, the two must stay equal.
      const auto objects = [&](const Extent& x) {
        return i < copy ? x.overlaps(other) : x.changes() && (x.overlaps(other) || x.overlaps(own));
      };
      if (std::ranges::any_of(program_.tasks[i].extents(), objects)) return false;
      if (i < copy && program_.tasks[i].may_refuse()) return false;
    }
    const int host = program_.buffer_at(other.begin);
    for (const int user : std::exchange(users_[buffer], {})) {
      program_.tasks[user].relocate(
          [&](Place x) { return x >= own.begin && x < own.end ? other.begin + (x - own.begin) : x; });
      if (host >= 0 && !users_[host].empty()) users_[host].push_back(user);
    }
    return true;
  }

  Program& program_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> is_gone_;
};

}  // namespace

void drop_copies(Program& program) {
  CopyDropper dropper(program);
  std::vector<int> left;
  for (int i = 0; i < std::ssize(program.tasks); ++i) {
    if (!is_plain_copy(program.tasks[i]) || !dropper.drop(i)) left.push_back(i);
  }
  program.arrange(left);
}

}  // namespace sheaf::detail
