// <sheaf/gpu.h> in a build without the CUDA Toolkit, where asking for the back end throws and says how to get it.

#include <atomic>

#include "core/backend/backend.h"
#include "sheaf/gpu.h"

namespace sheaf::gpu {

Stream current_stream(Device /*device*/) {
  detail::cuda_backend();
  return nullptr;
}

StreamGuard::StreamGuard(Device /*device*/, Stream /*stream*/) { detail::cuda_backend(); }

StreamGuard::~StreamGuard() = default;

// No Event comes to exist, so none of its methods is ever called.
Event::Event(Device device) : device_(device) { detail::cuda_backend(); }
void Event::record() const {}
void Event::record(Stream /*stream*/) const {}
void Event::wait() const {}
void Event::wait(Stream /*stream*/) const {}
bool Event::query() const { return true; }
void Event::synchronize() const {}

void set_memory_limit(Device /*device*/, std::size_t /*bytes*/) { detail::cuda_backend(); }

// A permission, which a program may give before it knows what it runs on.
namespace {
constinit std::atomic<bool> is_tf32_allowed = false;
}
void set_allow_tf32(bool allow) { is_tf32_allowed = allow; }
bool allow_tf32() { return is_tf32_allowed; }

}  // namespace sheaf::gpu
