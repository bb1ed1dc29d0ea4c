// NVTX is only a header. It finds an attached tool by itself, and otherwise does nothing.

#include <nvtx3/nvToolsExt.h>

#include "core/jobs/backend.h"

namespace sheaf::detail {

void push_range(const char* name) { nvtxRangePushA(name); }

void pop_range() { nvtxRangePop(); }

}  // namespace sheaf::detail
