#pragma once

#include "core/jobs/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail::cu {

/// Runs a loop on a 128-bit kernel. Returns false, having queued nothing, if there is none for its types and layout.
bool map_packed(const Queue& queue, MapOp op, DType compute, const Loop& loop);

}  // namespace sheaf::detail::cu
