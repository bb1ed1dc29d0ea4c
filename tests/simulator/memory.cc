// Each allocation is a mapping of its own under its device's protection key, with poisoned margins. Its addresses are
// never used again, so any use after cudaFree faults.

#include "tests/simulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>

#include "core/base/sanitizer.h"
#include "tests/simulator/annotations.h"
#include "tests/simulator/streams.h"

namespace sheaf::simulator {
namespace {

/// Also all the alignment that CUDA promises.
constexpr std::size_t margin = 256;
constexpr std::size_t device_bytes = std::size_t{4} << 30;
/// A NaN in every floating-point type, and no valid bool.
constexpr int unwritten = 0xff;

struct Allocation {
  std::size_t bytes;
  int owner;
};

std::size_t used_bytes[max_devices];

std::map<const char*, Allocation>& allocations() {
  static auto& all = *new std::map<const char*, Allocation>;
  return all;
}

struct sigaction earlier_handler;

// The access faults again on return, and then the earlier handler, such as a sanitizer's, gives the place.
void explain_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  constexpr std::string_view message = "simulated GPU: device memory was touched by the host or by another device\n";
  if (info->si_code == SEGV_PKUERR) [[maybe_unused]]
    const auto written = write(2, message.data(), message.size());
  sigaction(SIGSEGV, &earlier_handler, nullptr);
}

/// -1 where the processor has no keys.
int key_of(int owner) {
  static const auto keys = [] {
    std::array<int, max_devices> made{};
    for (int& key : made) key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    struct sigaction handler = {};
    handler.sa_sigaction = explain_fault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &earlier_handler);
    return made;
  }();
  return owner < 0 ? -1 : keys[static_cast<std::size_t>(owner)];
}

cudaError_t map(void** result, std::size_t bytes, int owner) {
  const std::size_t size = bytes + 2 * margin;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return cudaErrorMemoryAllocation;
  std::memset(mapping, unwritten, size);
  if (key_of(owner) >= 0) pkey_mprotect(mapping, size, PROT_READ | PROT_WRITE, key_of(owner));
  char* data = static_cast<char*>(mapping) + margin;
  detail::poison(mapping, margin);
  detail::poison(data + bytes, margin);
  allocations()[data] = {bytes, owner};
  if (owner >= 0) used_bytes[owner] += bytes;
  ++machine().counters.resources;
  *result = data;
  return cudaSuccess;
}

// Unlike CUDA's, this never waits for the work that may still need the memory.
cudaError_t unmap(void* data, bool is_pinned) {
  const auto found = allocations().find(static_cast<char*>(data));
  if (found == allocations().end() || (found->second.owner == pinned_host) != is_pinned) return cudaErrorInvalidValue;
  require(!is_capturing_here(), "memory was freed during a capture");
  const auto [bytes, owner] = found->second;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
  require(mmap(static_cast<char*>(data) - margin, bytes + 2 * margin, PROT_NONE, flags, -1, 0) != MAP_FAILED,
          "the process has too many mappings");
  if (owner >= 0) used_bytes[owner] -= bytes;
  allocations().erase(found);
  --machine().counters.resources;
  return cudaSuccess;
}

cudaError_t queue_copy(void* to, int to_owner, const void* from, int from_owner, std::size_t bytes,
                       cudaStream_t handle) {
  const auto *target = static_cast<const char*>(to), *source = static_cast<const char*>(from);
  require(target + bytes <= source || source + bytes <= target, "the ranges of a copy overlap");
  Stream& stream = resolve(handle);
  require(!stream.capture || (to_owner != pageable_host && from_owner != pageable_host),
          "a copy with pageable memory was captured");
  if (to_owner < 0 || from_owner < 0) ++machine().counters.transfers;
  if (from_owner == pageable_host) {
    // CUDA is done with pageable memory on return, and may wait for the stream to make it so.
    ++machine().counters.synchronisations;
    stream.push([=, staged = std::vector<char>(source, source + bytes)] { std::memcpy(to, staged.data(), bytes); });
  } else {
    stream.push([=] {
      const Access target_access(to_owner), source_access(from_owner);
      std::memcpy(to, from, bytes);
    });
  }
  return cudaSuccess;
}

}  // namespace

int owner_of(const void* data, std::size_t bytes) {
  const auto* first = static_cast<const char*>(data);
  auto found = allocations().upper_bound(first);
  if (found == allocations().begin()) return pageable_host;
  --found;
  const char* end = found->first + found->second.bytes;
  if (first >= end) return pageable_host;
  require(bytes <= static_cast<std::size_t>(end - first), "a range runs past the end of its allocation");
  return found->second.owner;
}

Access::Access(int device) : key_(key_of(device)) {
  if (key_ < 0) return;
  rights_before_ = pkey_get(key_);
  pkey_set(key_, 0);
}

Access::~Access() {
  if (key_ >= 0) pkey_set(key_, static_cast<unsigned>(rights_before_));
}

bool protects_memory() { return key_of(max_devices - 1) >= 0; }

void annotate_block(int device, cudaStream_t stream, void* data, std::size_t used, std::size_t capacity) {
  const auto lock = lock_machine();
  resolve(stream, device).push([=] {
    detail::poison(data, capacity);
    detail::unpoison(data, used);
    std::memset(data, unwritten, used);
  });
}

}  // namespace sheaf::simulator

using namespace sheaf::simulator;

// The definitions here and in the other files name their parameters in our style, not NVIDIA's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void** result, std::size_t bytes) {
  return runtime_call([&] {
    require(!is_capturing_here(), "cudaMalloc was called during a capture");
    if (should_fail(Failure::allocation) || bytes > device_bytes - used_bytes[current_device]) {
      return cudaErrorMemoryAllocation;
    }
    ++machine().counters.allocations;
    return map(result, bytes, current_device);
  });
}

cudaError_t cudaFree(void* data) {
  return runtime_call([&] { return unmap(data, false); });
}

cudaError_t cudaHostAlloc(void** result, std::size_t bytes, unsigned /*flags*/) {
  return runtime_call([&] {
    require(!is_capturing_here(), "cudaHostAlloc was called during a capture");
    return map(result, bytes, pinned_host);
  });
}

cudaError_t cudaFreeHost(void* data) {
  return runtime_call([&] { return unmap(data, true); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* result, const void* data) {
  return runtime_call([&] {
    const int owner = owner_of(data);
    *result = {};
    result->type =
        owner >= 0 ? cudaMemoryTypeDevice : (owner == pinned_host ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered);
    result->device = owner == pinned_host ? 0 : owner;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call([&] {
    const int to_owner = owner_of(to, bytes), from_owner = owner_of(from, bytes), device = resolve(stream).device;
    require(device == current_device, "a copy's stream is not the current device's");
    require(kind == cudaMemcpyDeviceToHost ? to_owner < 0 : to_owner == device,
            "a copy's target is in the wrong memory");
    require(kind == cudaMemcpyHostToDevice ? from_owner < 0 : from_owner == device,
            "a copy's source is in the wrong memory");
    return queue_copy(to, to_owner, from, from_owner, bytes, stream);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t handle) {
  return runtime_call([&] {
    Stream& stream = resolve(handle);
    require(stream.device == current_device && owner_of(to, bytes) == stream.device, "a fill is in the wrong memory");
    stream.push([=, device = stream.device] {
      const Access access(device);
      std::memset(to, value, bytes);
    });
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, std::size_t bytes,
                                cudaStream_t stream) {
  return runtime_call([&] {
    require(owner_of(to, bytes) == to_device && owner_of(from, bytes) == from_device,
            "a peer copy names the wrong device");
    return queue_copy(to, to_device, from, from_device, bytes, stream);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
