#pragma once

#include <string>

#include "core/program/program.h"

namespace sheaf::detail {

/// How one run of a function departs from another.
struct Difference {
  /// Where it first does, and how. Empty if it never does.
  std::string text;
  /// The same ops ran on tensors of the same sizes, but some from outside were other ones.
  bool has_other_tensors = false;
};

Difference difference_between(const Program& before, const Program& now);

}  // namespace sheaf::detail
