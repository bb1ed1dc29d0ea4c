// Groups tasks for chain_builder.cc. Two groups can become one unless a third must run between them.

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "core/program/passes/chain_builder.h"
#include "core/program/passes/passes.h"

namespace sheaf::detail {
namespace {

class Grouper {
 public:
  explicit Grouper(Program& program) : program_(program), users_(program.users()), groups_(program.tasks.size()) {}

  /// Each task joins the groups that it depends on.
  void join_along_edges() {
    const std::vector<std::vector<int>> edges = program_.edges();
    std::vector<int> group_of(groups_.size());
    for (int task = 0; task < std::ssize(groups_); ++task) {
      Group& group = groups_[group_of[task] = task] = {{task}, is_link(program_.tasks[task])};
      for (const int earlier : edges[task]) connect(group_of[earlier], task);
      // One join can clear the way for another.
      for (bool has_grown = group.is_open; std::exchange(has_grown, false);) {
        const std::vector<int> latest_first(group.before.rbegin(), group.before.rend());
        for (const int other : latest_first) has_grown |= group.before.contains(other) && try_to_join(other, task);
      }
      for (const int member : group.members) group_of[member] = task;
    }
  }

  /// Groups that are equally far from the start are independent, and can share a launch without delaying anything.
  void join_side_by_side() {
    std::map<int, std::vector<int>> by_depth;
    for (const int id : order()) {
      Group& group = groups_[id];
      group.depth = 0;
      for (const int earlier : group.before) group.depth = std::max(group.depth, groups_[earlier].depth + 1);
      if (group.is_open) by_depth[group.depth].push_back(id);
    }
    for (const auto& [depth, ids] : by_depth) {
      for (auto id = ids.begin(); id != ids.end(); ++id) {
        // Looking further back would take quadratic time.
        for (auto other = id - std::min<std::ptrdiff_t>(id - ids.begin(), 8); other != id; ++other) {
          if (groups_[*other].is_open && build(*other, *id).chain) join(*other, *id);
        }
      }
    }
  }

  void rewrite() {
    const std::vector<int> ids = order();
    std::vector<std::pair<int, Task>> chains;
    for (const int id : ids) {
      const std::vector<int>& members = groups_[id].members;
      if (members.size() == 1) continue;
      Task task(JobOf<Chain>(build_chain(program_, users_, members).chain.value()));
      task.label.clear();
      for (const int member : members) task.label += (member == members[0] ? "" : ", ") + program_.tasks[member].label;
      task.obstacle = program_.tasks[members[0]].obstacle;
      chains.emplace_back(id, std::move(task));
    }
    for (auto& [id, task] : chains) program_.tasks[id] = std::move(task);
    program_.arrange(ids);
  }

 private:
  struct Group {
    /// In order. Empty once they have joined another group.
    std::vector<int> members;
    bool is_open = false;
    std::set<int> before = {}, after = {};
    /// More than that of any group before it.
    int depth = 0;
  };

  void connect(int earlier, int later) {
    groups_[earlier].after.insert(later);
    groups_[later].before.insert(earlier);
    for (std::vector<std::pair<int, int>> edges = {{earlier, later}}; !edges.empty();) {
      const auto [from, to] = edges.back();
      edges.pop_back();
      if (groups_[to].depth > groups_[from].depth) continue;
      groups_[to].depth = groups_[from].depth + 1;
      for (const int next : groups_[to].after) edges.emplace_back(to, next);
    }
  }

  /// A group that must run after `first` and before `last`, or -1. So that a long step takes no quadratic time, any
  /// group counts as one once many have been looked at.
  int between(int first, int last) const {
    std::set<int> seen;
    for (std::vector<int> waiting = {last}; !waiting.empty();) {
      const int id = waiting.back();
      waiting.pop_back();
      if (id != last && (groups_[id].before.contains(first) || seen.size() > 128)) return id;
      for (const int earlier : groups_[id].before) {
        if (groups_[earlier].depth > groups_[first].depth && seen.insert(earlier).second) waiting.push_back(earlier);
      }
    }
    return -1;
  }

  std::vector<int> members_of(int a, int b) const {
    std::vector<int> both;
    std::ranges::merge(groups_[a].members, groups_[b].members, std::back_inserter(both));
    return both;
  }
  BuiltChain build(int a, int b) const { return build_chain(program_, users_, members_of(a, b)); }

  bool try_to_join(int earlier, int task) {
    if (!groups_[earlier].is_open) return false;
    std::string& obstacle = program_.tasks[task].obstacle;
    if (const BuiltChain built = build(earlier, task); !built.chain) return obstacle = built.obstacle, false;
    if (const int middle = between(earlier, task); middle >= 0)
      return obstacle = program_.tasks[middle].label + " must run in between", false;
    join(earlier, task);
    return true;
  }

  void join(int from, int into) {
    groups_[into].members = members_of(from, into);
    const Group gone = std::exchange(groups_[from], {});
    for (const int id : gone.before) groups_[id].after.erase(from);
    for (const int id : gone.after) groups_[id].before.erase(from);
    for (const int id : gone.before) {
      if (id != into) connect(id, into);
    }
    for (const int id : gone.after) {
      if (id != into) connect(into, id);
    }
  }

  /// As near to the function's own order as the edges allow, since that keeps results in the cache.
  std::vector<int> order() const {
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    std::vector<std::size_t> missing;
    for (const Group& group : groups_) {
      if (!group.members.empty() && group.before.empty()) ready.push(static_cast<int>(missing.size()));
      missing.push_back(group.before.size());
    }
    std::vector<int> ids;
    while (!ready.empty()) {
      ids.push_back(ready.top());
      ready.pop();
      for (const int next : groups_[ids.back()].after) {
        if (--missing[next] == 0) ready.push(next);
      }
    }
    return ids;
  }

  Program& program_;
  std::vector<std::vector<int>> users_;
  /// Each has the number of one of its members.
  std::vector<Group> groups_;
};

}  // namespace

void fuse_chains(Program& program) {
  Grouper grouper(program);
  grouper.join_along_edges();
  if (program.device.is_cuda()) grouper.join_side_by_side();
  grouper.rewrite();
}

}  // namespace sheaf::detail
