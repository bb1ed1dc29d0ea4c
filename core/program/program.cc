#include "core/program/program.h"

#include <algorithm>
#include <map>

namespace sheaf::detail {
namespace {

/// Who last wrote each byte, and who has read it since.
class Accesses {
 public:
  /// Adds to `before` the tasks that this use must wait for.
  void add(int task, const Extent& extent, std::vector<int>& before) {
    const auto first = cut_at(extent.begin), end = cut_at(extent.end);
    // A read of many pieces counts as a write, which joins them. Or each later one would have as many edges again.
    const bool changes = extent.changes() || std::distance(first, end) > 64;
    for (auto span = first; span != end; ++span) {
      auto& [writer, readers] = span->second;
      if (writer >= 0) before.push_back(writer);
      changes ? void(before.insert(before.end(), readers.begin(), readers.end())) : readers.push_back(task);
    }
    if (!changes) return;
    spans_.erase(std::next(first), end);
    first->second = {task, {}};
  }

 private:
  struct Users {
    int writer;
    std::vector<int> readers;
  };

  std::map<Place, Users>::iterator cut_at(Place place) {
    return spans_.try_emplace(place, std::prev(spans_.upper_bound(place))->second).first;
  }

  /// Each lasts until the next.
  std::map<Place, Users> spans_ = {{0, {-1, {}}}};
};

}  // namespace

int Program::buffer_at(Place place) const {
  return static_cast<int>(std::ranges::upper_bound(buffers, place, {}, &Buffer::begin) - buffers.begin()) - 1;
}

int Program::temporary_at(Place place) const {
  const int buffer = buffer_at(place);
  return buffer >= 0 && buffers[buffer].home == nullptr ? buffer : -1;
}

std::vector<std::vector<int>> Program::users(const std::vector<Task>& among) const {
  std::vector<std::vector<int>> all(buffers.size());
  for (int task = 0; task < std::ssize(among); ++task) {
    for (const Extent& extent : among[task].extents()) {
      const int buffer = buffer_at(extent.begin);
      if (buffer >= 0 && (all[buffer].empty() || all[buffer].back() != task)) all[buffer].push_back(task);
    }
  }
  return all;
}

std::vector<std::vector<int>> Program::edges() const {
  Accesses accesses;
  std::vector<std::vector<int>> all(tasks.size());
  for (int task = 0; task < std::ssize(tasks); ++task) {
    std::vector<int>& before = all[task];
    bool is_seen = false;
    for (const Extent& extent : tasks[task].extents()) {
      accesses.add(task, extent, before);
      is_seen |= extent.changes() && temporary_at(extent.begin) < 0;
    }
    // The CPU throws at once, and the caller then sees all writes before the refusal and none after it. So a check
    // counts as writing a byte that every lasting write reads.
    if (device.is_cpu() && (is_seen || tasks[task].may_refuse()))
      accesses.add(task, {0, 1, tasks[task].may_refuse() ? Use::write : Use::read}, before);
    std::ranges::sort(before);
    before.erase(std::unique(before.begin(), before.end()), before.end());
    std::erase(before, task);
  }
  return all;
}

std::vector<int> distances_to_end(const std::vector<std::vector<int>>& edges) {
  std::vector<int> distances(edges.size());
  for (std::size_t task = edges.size(); task-- > 0;) {
    for (const int earlier : edges[task]) distances[earlier] = std::max(distances[earlier], distances[task] + 1);
  }
  return distances;
}

void Program::arrange(const std::vector<int>& order) {
  std::vector<Task> arranged;
  arranged.reserve(order.size());
  for (const int task : order) arranged.push_back(std::move(tasks[task]));
  tasks = std::move(arranged);
}

}  // namespace sheaf::detail
