// A temporary takes over another's memory only if the schedule already has it wait for all of that one's users. So
// sharing memory adds no wait.

#include "core/program/placement.h"

#include <algorithm>
#include <climits>
#include <map>

namespace sheaf::detail {
namespace {

class Blocks {
 public:
  explicit Blocks(Device device) : device_(device) {}

  /// For a buffer whose users all start once `start` is known, and are done by `end`.
  void* take(std::size_t bytes, const Progress& start, const Progress& end) {
    for (auto size = idle_.lower_bound(bytes); size != idle_.end() && size->first <= 2 * bytes; ++size) {
      // The last to be freed is the likeliest to be in the cache. Looking at all would take quadratic time.
      std::vector<Block>& idle = size->second;
      const auto limit = idle.rbegin() + std::min<std::ptrdiff_t>(std::ssize(idle), 32);
      const auto is_free = [&](const Block& block) { return std::ranges::equal(block.end, start, std::less_equal()); };
      const auto found = std::find_if(idle.rbegin(), limit, is_free);
      if (found == limit) continue;
      Storage* storage = found->storage;
      idle.erase(std::next(found).base());
      return lend_out({storage, end});
    }
    return lend_out({all.emplace_back(new Storage(device_, bytes)).get(), end});
  }

  /// Takes back the blocks whose users all come before `task`.
  void advance_to(int task) {
    for (; !busy_.empty() && busy_.begin()->first <= task; busy_.erase(busy_.begin())) {
      const Block& block = busy_.begin()->second;
      idle_[block.storage->bytes].push_back(block);
    }
  }

  std::vector<Ref<Storage>> all;

 private:
  struct Block {
    Storage* storage;
    Progress end;
  };

  void* lend_out(const Block& block) { return busy_.emplace(std::ranges::max(block.end), block)->second.storage->data; }

  Device device_;
  std::multimap<int, Block> busy_;
  std::map<std::size_t, std::vector<Block>> idle_;
};

}  // namespace

Placement place_buffers(Program& program, const std::vector<Turn>& turns) {
  Blocks blocks(program.device), setup_blocks(program.device);
  const auto without_home = [&](const Extent& extent) {
    const int buffer = program.temporary_at(extent.begin);
    return buffer >= 0 ? &program.buffers[buffer] : nullptr;
  };
  const std::vector<std::vector<int>> users = program.users(), setup_users = program.users(program.setup);
  for (int task = 0; task < std::ssize(program.setup); ++task) {
    setup_blocks.advance_to(task);
    for (const Extent& extent : program.setup[task].extents()) {
      Buffer* constant = without_home(extent);
      if (constant == nullptr) continue;
      const int number = program.buffer_at(extent.begin);
      constant->home = users[number].empty()
                           ? setup_blocks.take(constant->bytes, {task}, {setup_users[number].back() + 1})
                           : blocks.take(constant->bytes, {}, {INT_MAX});
    }
  }
  for (int task = 0; task < std::ssize(turns); ++task) {
    blocks.advance_to(task);
    for (const Extent& extent : program.tasks[task].extents()) {
      Buffer* buffer = without_home(extent);
      if (buffer == nullptr) continue;
      Progress start = turns[task].known, end = {};
      for (const int user : users[program.buffer_at(extent.begin)]) {
        std::ranges::transform(start, turns[user].known, start.begin(), std::ranges::min);
        end[turns[user].branch] = user + 1;
      }
      buffer->home = blocks.take(buffer->bytes, start, end);
    }
  }
  const auto real = [&](Place place) {
    const int buffer = program.buffer_at(place);
    return buffer < 0 ? place : place_of(program.buffers[buffer].home) + (place - program.buffers[buffer].begin);
  };
  for (std::vector<Task>* tasks : {&program.setup, &program.tasks}) {
    for (Task& task : *tasks) task.relocate(real);
  }
  return {std::move(blocks.all), std::move(setup_blocks.all)};
}

}  // namespace sheaf::detail
