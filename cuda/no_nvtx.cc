// In a build without NVTX's header, no tool can be listening.

#include "core/jobs/backend.h"

namespace sheaf::detail {

void push_range(const char* /*name*/) {}

void pop_range() {}

}  // namespace sheaf::detail
