#include "core/jobs/submit.h"

#include <cstdlib>

namespace sheaf {
namespace detail {

void RangeList::operator()(Use use, const Address& first, DType dtype, std::span<const std::int64_t> sizes,
                           const std::int64_t* strides) {
  if (first.data == nullptr) return;
  Range range = {use, first, dtype, {}, {}};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return;
    if (sizes[axis] == 1 || strides[axis] == 0) continue;
    range.sizes.push_back(sizes[axis]);
    range.strides.push_back(std::abs(strides[axis]));
    if (strides[axis] < 0)
      range.first.data =
          range.first.as<char>() + (sizes[axis] - 1) * strides[axis] * static_cast<std::int64_t>(element_size(dtype));
  }
  ranges.push_back(range);
}

void RangeList::operator()(Use use, const Address& first, DType dtype, std::int64_t count) {
  constexpr std::int64_t stride = 1;
  (*this)(use, first, dtype, {&count, 1}, &stride);
}

// These leave the CPU nothing to do, and the last two always name a GPU.
void cpu::run(const Lend& /*job*/) {}
void cpu::run(const Wait& /*job*/) {}
void cpu::run(const Transfer& /*job*/) {}
void cpu::run(const Sums& /*job*/) {}

void cpu::run(const Collective& job) { job.peers->run(job); }

void cpu::run(const Replay& job) {
  // Unlike other jobs, one that is refused may have changed something by then.
  for (const Range& range : job.ranges) {
    if (range.use != Use::read) range.first.storage->mark_changed();
  }
  job.graph->launch();
}

}  // namespace detail

bool gpu::is_available() { return device_count() > 0; }

void synchronize(Device device) { detail::submit(detail::Wait{device}); }

MemoryStats memory_stats(Device device) {
  return device.is_cpu() ? detail::host_pool::stats() : detail::gpu_memory_stats(device);
}

void empty_cache(Device device) { device.is_cpu() ? detail::host_pool::empty() : detail::empty_gpu_cache(device); }

}  // namespace sheaf
