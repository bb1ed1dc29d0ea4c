#include <cub/device/device_select.cuh>

#include "cuda/cuda_backend.h"
#include "cuda/kernels/cub_call.cuh"

namespace sheaf::detail::cu {

std::int64_t CudaBackend::nonzero(Device device, const bool* mask, std::int64_t numel, std::int64_t* positions) {
  const Queue queue(device);
  queue.refuse_capture("nonzero");
  const Scratch<std::int64_t> candidates(queue, numel), found(queue, 1);
  iota(device, candidates.data(), numel);
  call_cub("nonzero", queue, [&](void* storage, std::size_t& bytes) {
    return cub::DeviceSelect::Flagged(storage, bytes, candidates.data(), mask, positions, found.data(), numel,
                                      queue.stream);
  });
  std::int64_t count = 0;
  transfer(&count, Device(), found.data(), device, sizeof count);
  return count;
}

}  // namespace sheaf::detail::cu
