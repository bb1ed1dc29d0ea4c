#include "core/program/schedule.h"

#include <algorithm>
#include <set>

namespace sheaf::detail {
namespace {

/// Goes in rounds. Each takes the ready tasks that have the longest way to go, so that the rest delay them least.
std::vector<int> choose_branches(Program& program, int branches) {
  const std::vector<std::vector<int>> before = program.edges();
  const int count = static_cast<int>(before.size());
  std::vector<std::vector<int>> after(count);
  const std::vector<int> way_to_go = distances_to_end(before);
  std::vector<int> missing(count), order, branch_of, last(branches, -1);
  std::set<std::pair<int, int>> ready;
  for (int task = 0; task < count; ++task) {
    for (const int earlier : before[task]) after[earlier].push_back(task);
    if ((missing[task] = static_cast<int>(before[task].size())) == 0) ready.emplace(-way_to_go[task], task);
  }
  while (!ready.empty()) {
    std::vector<int> round(branches, -1), homeless;
    for (int i = 0; i < branches && !ready.empty(); ++i) {
      const int task = ready.extract(ready.begin()).value().second;
      // On the branch of a task that it needs, it waits for nothing needlessly.
      int branch = 0;
      while (branch < branches && (round[branch] >= 0 || !std::ranges::binary_search(before[task], last[branch])))
        ++branch;
      branch < branches ? void(round[branch] = task) : homeless.push_back(task);
    }
    for (const int task : homeless) *std::ranges::find(round, -1) = task;
    for (int branch = 0; branch < branches; ++branch) {
      if (round[branch] < 0) continue;
      order.push_back(last[branch] = round[branch]);
      branch_of.push_back(branch);
      for (const int next : after[round[branch]]) {
        if (--missing[next] == 0) ready.emplace(-way_to_go[next], next);
      }
    }
  }
  program.arrange(order);
  return branch_of;
}

}  // namespace

std::vector<Turn> schedule(Program& program, int branches) {
  const std::vector<int> branch_of =
      branches > 1 ? choose_branches(program, branches) : std::vector<int>(program.tasks.size());
  const std::vector<std::vector<int>> before = program.edges();
  std::vector<Turn> turns;
  Progress known[most_branches] = {};
  for (int task = 0; task < std::ssize(branch_of); ++task) {
    Turn turn = {branch_of[task], {}, known[branch_of[task]]};
    // The latest first, since waiting for that may settle the others.
    for (auto earlier = before[task].rbegin(); earlier != before[task].rend(); ++earlier) {
      const Turn& other = turns[*earlier];
      if (turn.known[other.branch] > *earlier) continue;
      turn.waits_for.push_back(*earlier);
      std::ranges::transform(turn.known, other.known, turn.known.begin(), std::ranges::max);
      turn.known[other.branch] = *earlier + 1;
    }
    known[turn.branch] = turn.known;
    known[turn.branch][turn.branch] = task + 1;
    turns.push_back(std::move(turn));
  }
  return turns;
}

}  // namespace sheaf::detail
