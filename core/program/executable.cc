#include "core/program/executable.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/program/passes/passes.h"
#include "core/program/placement.h"

namespace sheaf::detail {
namespace {

struct LaunchCounter final : Observer {
  void on_job(const Job& job) override { job.pass_to(next()); }
  void on_launch(const char* /*kernel*/, bool /*is_packed*/) override { ++count; }

  std::int64_t count = 0;
};

/// At least 1, since a large copy is no kernel.
std::int64_t run_and_count(const Task& task) {
  LaunchCounter counter;
  const Watch watch(counter);
  task.run();
  return std::max<std::int64_t>(counter.count, 1);
}

void describe(const std::vector<Task>& tasks, const std::vector<Turn>& turns, const std::vector<std::int64_t>& launches,
              CapturePlan& plan) {
  std::vector<std::int64_t> ends;
  std::int64_t branch_ends[most_branches] = {};
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    std::int64_t& end = branch_ends[turns[i].branch];
    for (const int earlier : turns[i].waits_for) end = std::max(end, ends[earlier]);
    ends.push_back(end += launches[i]);
    plan.launches += launches[i];
    plan.longest_chain = std::max(plan.longest_chain, end);
    const std::string& obstacle = tasks[i].obstacle;
    plan.steps.push_back(fmt::format("{:>4}  {}  {}{}", end, char('A' + turns[i].branch), tasks[i].label,
                                     obstacle.empty() ? "" : "  (not fused with what it follows: " + obstacle + ")"));
  }
}

}  // namespace

Executable::Executable(Program program, const CapturePasses& passes) {
  plan_.ops = std::ssize(program.tasks);
  if (passes.dead_results) drop_dead_tasks(program);
  if (passes.constants) hoist_constants(program);
  if (passes.tails) attach_tails(program);
  if (passes.copies) drop_copies(program);
  if (passes.chains) fuse_chains(program);
  if (passes.sums) gather_sums(program);
  const bool is_gpu = program.device.is_cuda();
  const std::vector<Turn> turns = schedule(program, is_gpu && passes.branches ? most_branches : 1);
  Placement placement = place_buffers(program, turns);
  for (const Task& task : program.setup) task.run();
  memory_ = std::exchange(placement, {}).for_replays;

  std::vector<std::int64_t> launches(turns.size(), 1);
  if (is_gpu) {
    std::vector<GraphNode> nodes;
    nodes.reserve(turns.size());
    for (const Turn& turn : turns) nodes.push_back({turn.branch, turn.waits_for});
    graph_ = build_graph(program.device, nodes, [&](std::size_t i) { launches[i] = run_and_count(program.tasks[i]); });
  }
  describe(program.tasks, turns, launches, plan_);
  if (!is_gpu) tasks_ = std::move(program.tasks);
}

void Executable::launch() const {
  if (graph_) return graph_->launch();
  for (const Task& task : tasks_) task.run();
}

}  // namespace sheaf::detail
