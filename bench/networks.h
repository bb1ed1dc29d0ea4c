#pragma once

#include "tests/ops/cases.h"

namespace sheaf::test {

/// Parts of real networks at their real sizes, as rows for time_ops that it does not grow.
std::vector<Case> network_cases();

}  // namespace sheaf::test
