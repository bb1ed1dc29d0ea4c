#include <cub/device/device_select.cuh>

#include "core/jobs/backend.h"
#include "cuda/kernels/cub_call.cuh"

namespace sheaf::detail::cu {

void run(const Nonzero& job) {
  const Queue queue(job.device);
  queue.refuse_capture("nonzero");
  const Scratch<std::int64_t> candidates(queue, job.numel), found(queue, 1);
  run(Iota{job.device, {candidates.data(), {}, {}}, job.numel});
  call_cub("nonzero", queue, [&](void* storage, std::size_t& bytes) {
    return cub::DeviceSelect::Flagged(storage, bytes, candidates.data(), job.mask.as<const bool>(),
                                      job.positions.as<std::int64_t>(), found.data(), job.numel, queue.stream);
  });
  queue.download(job.count, found.data(), sizeof *job.count);
}

}  // namespace sheaf::detail::cu
