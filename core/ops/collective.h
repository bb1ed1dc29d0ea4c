#pragma once

#include "core/jobs/backend.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

/// Starts a `Collective` on a contiguous buffer: a broadcast from `root`, or with -1 an all-reduce by `op`. `turn` is a
/// byte on the buffer's device that all collectives of these peers share.
void start_collective(Peers& peers, const Tensor& buffer, const Tensor& turn, int root, ReduceOp op);

}  // namespace sheaf::detail
