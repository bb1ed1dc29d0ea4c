#pragma once

#include <optional>
#include <span>

#include "core/program/program.h"

namespace sheaf::detail {

/// Whether a Chain could hold this task at all.
bool is_link(const Task& task);

struct BuiltChain {
  std::optional<Chain> chain;
  /// Why there is none.
  const char* obstacle = nullptr;
};

/// The one job that does the work of `members`, which are links of `program`, in order. `users` is the program's.
BuiltChain build_chain(const Program& program, const std::vector<std::vector<int>>& users,
                       std::span<const int> members);

}  // namespace sheaf::detail
