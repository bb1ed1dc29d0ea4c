#pragma once

// Shares a program's tasks out among branches, each of which runs its own in order.

#include <array>
#include <vector>

#include "core/program/program.h"

namespace sheaf::detail {

/// Each that has a matrix product needs a workspace of its own.
inline constexpr int most_branches = 4;

/// For each branch, a number of tasks from the program's start.
using Progress = std::array<int, most_branches>;

struct Turn {
  int branch;
  /// The tasks on other branches that it waits for.
  std::vector<int> waits_for;
  /// How far each branch is sure to have come when it starts.
  Progress known;
};

/// Puts the tasks in an order in which they can be queued, and gives each one's turn.
std::vector<Turn> schedule(Program& program, int branches);

}  // namespace sheaf::detail
