#pragma once

#include "core/jobs/kinds.h"

namespace sheaf::detail::cpu {

/// Runs a Reduce whose op is `product`.
void multiply_out(const Reduce& job);

}  // namespace sheaf::detail::cpu
