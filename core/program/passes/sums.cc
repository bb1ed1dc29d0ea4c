// A backward pass has a small sum for each bias, and only the optimizer waits for them.

#include <algorithm>
#include <map>

#include "core/program/passes/passes.h"

namespace sheaf::detail {
namespace {

bool is_small_sum(const Task& task) {
  const Reduce* sum = task.as<Reduce>();
  return sum != nullptr && sum->op == ReduceOp::sum && sum->divisor == 1 && compute_type(sum->in_dtype) == DType::f32 &&
         sum->outer * sum->length * sum->inner <= Sums::largest;
}

}  // namespace

void gather_sums(Program& program) {
  if (program.device.is_cpu()) return;
  // Tasks that are equally far from the end are independent, and can wait for each other without delaying it.
  const std::vector<int> distances = distances_to_end(program.edges());
  std::map<int, std::vector<int>, std::greater<>> by_distance;
  for (int task = 0; task < std::ssize(distances); ++task) by_distance[distances[task]].push_back(task);
  std::vector<int> order;
  for (const auto& [distance, level] : by_distance) {
    std::vector<int> sums;
    for (const int task : level) (is_small_sum(program.tasks[task]) ? sums : order).push_back(task);
    for (std::size_t first = 0; first < sums.size(); first += Sums::most) {
      order.push_back(sums[first]);
      std::vector<Reduce> lines;
      for (std::size_t i = first; i < std::min(first + Sums::most, sums.size()); ++i)
        lines.push_back(*program.tasks[sums[i]].as<Reduce>());
      if (lines.size() == 1) continue;
      Task& task = program.tasks[sums[first]] = Task(JobOf<Sums>({program.device, lines}));
      task.label = std::to_string(lines.size()) + " sums";
    }
  }
  program.arrange(order);
}

}  // namespace sheaf::detail
