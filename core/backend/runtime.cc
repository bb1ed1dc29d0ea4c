#include "sheaf/runtime.h"

#include "core/backend/backend.h"

namespace sheaf {

bool gpu::is_available() { return device_count() > 0; }

void synchronize(Device device) { detail::backend(device).synchronize(device); }

MemoryStats memory_stats(Device device) { return detail::backend(device).memory_stats(device); }

void empty_cache(Device device) { detail::backend(device).empty_cache(device); }

}  // namespace sheaf
