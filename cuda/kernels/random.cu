// Random numbers: a thread for each Philox block, laid out as core/kernels/philox.h says.

#include "core/jobs/backend.h"
#include "core/kernels/philox.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/last_block.cuh"
#include "cuda/kernels/report_fault.cuh"

namespace sheaf::detail::cu {
namespace {

template <class Stored, class T>
__device__ __forceinline__ void draw(const Random& job, std::uint64_t range, const PhiloxBlock& bits, int first,
                                     T& even, T& odd) {
  if constexpr (std::integral<Stored>) {
    even = integer_sample(bits, first, job.low, range);
    odd = integer_sample(bits, first + 1, job.low, range);
  } else if (job.distribution == Distribution::uniform) {
    even = uniform_sample<Stored>(bits, first);
    odd = uniform_sample<Stored>(bits, first + 1);
  } else {
    even = uniform_sample<T>(bits, first);
    odd = uniform_sample<T>(bits, first + 1);
    scalar_math::box_muller(even, odd);
  }
}

/// A bad range gives zeros, and a fault.
__device__ std::uint64_t range_of(const Random& job, Fault* fault, const char* rule) {
  if (job.stored_count.data == nullptr) return job.count;
  const std::int64_t range = *job.stored_count.as<const std::int64_t>();
  if (range >= 1) return static_cast<std::uint64_t>(range);
  if (first_item() == 0) report_fault(fault, rule, 0, range);
  return 1;
}

template <class Stored>
__global__ void random_kernel(const __grid_constant__ Random job, Fault* fault, const char* rule) {
  const std::uint64_t range = range_of(job, fault, rule);
  constexpr int samples = samples_per_block<Stored>;
  PhiloxState* state = job.state.as<PhiloxState>();
  const std::uint64_t seed = state->seed, stream = state->stream, offset = state->offset;
  const std::int64_t blocks = ceil_div(job.numel, samples);
  auto* out = job.out.as<Stored>();
  for (std::int64_t block = first_item(); block < blocks; block += item_step()) {
    const PhiloxBlock bits = philox(seed, stream, offset + static_cast<std::uint64_t>(block));
#pragma unroll
    for (int i = 0; i < samples; i += 2) {
      ComputeType<Stored> even = 0, odd = 0;
      draw<Stored>(job, range, bits, i, even, odd);
      const std::int64_t at = block * samples + i;
      if (at < job.numel) out[at] = convert<Stored>(even);
      if (at + 1 < job.numel) out[at + 1] = convert<Stored>(odd);
    }
  }
  if (is_last_block(&state->scratch, gridDim.x) && threadIdx.x == 0) {
    state->offset = offset + static_cast<std::uint64_t>(blocks);
  }
}

template <class Stored>
void fill(const Random& job) {
  const char* rule = "randint: high must be at least 1";
  const Queue queue(job.device);
  launch("random", queue, grid_for(queue, ceil_div(job.numel, samples_per_block<Stored>)), random_kernel<Stored>, job,
         queue.gpu.fault(), rule);
}

}  // namespace

void run(const Random& job) {
  if (job.distribution == Distribution::integer) return fill<std::int64_t>(job);
  with_real_type(job.dtype, [&](auto type) { fill<decltype(type)>(job); });
}

}  // namespace sheaf::detail::cu
