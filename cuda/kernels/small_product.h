#pragma once

#include "core/jobs/kinds.h"
#include "cuda/queue.h"

namespace sheaf::detail::cu {

/// For a product that `is_small`, and whose activation is tanh.
void multiply_with_tanh(const Queue& queue, const Gemm& job);

}  // namespace sheaf::detail::cu
