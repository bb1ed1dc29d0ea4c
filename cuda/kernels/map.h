#pragma once

#include "core/backend/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail::cu {

const char* name_of(MapOp op);

/// Runs a loop on a 128-bit kernel. Returns false, having queued nothing, if there is none for its types and layout.
bool map_packed(const Queue& queue, MapOp op, DType compute, const Loop& loop);

}  // namespace sheaf::detail::cu
