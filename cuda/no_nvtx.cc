// In a build without NVTX's header, no tool can be listening.

#include "core/backend/gpu_services.h"

namespace sheaf::detail {

void push_range(const char* /*name*/) {}

void pop_range() {}

}  // namespace sheaf::detail
