// Adam: one launch for all parameters.
//
// A small network has a dozen tensors of a few thousand elements, so a launch for each would take longer than the
// work. Instead the table of their addresses travels in the kernel's arguments, which needs no upload, and each block
// looks up the tile that is its own. The step counts and the rate are read on the device, so a captured launch stays
// right when it is replayed.

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/last_block.cuh"
#include "cuda/kernels/packed.cuh"

namespace sheaf::detail::cu {
namespace {

constexpr int tile_elements = 8 * block_threads;

/// Arguments are copied at every launch, so most steps use the small table. The large one needs CUDA 12.1.
constexpr int small_table = 32, large_table = CUDART_VERSION >= 12010 ? 600 : 76;

/// An AdamSlot with bare addresses, since room in the arguments is short.
struct BareSlot {
  void *parameter, *grad, *exp_avg, *exp_avg_sq;
  std::int64_t *steps, numel;
};

template <int Capacity>
struct Table {
  const double* lr;
  std::int64_t* arrivals;
  AdamRule rule;
  int count;
  BareSlot slots[Capacity];
  unsigned first_block[Capacity];

  __device__ int slot_of(unsigned block) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_block[middle] <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

template <int Size, class Stored, class T>
__device__ __forceinline__ void update(const scalar_math::AdamFunctor<T>& adam, const BareSlot& slot, std::int64_t at) {
  Stored* parameter = static_cast<Stored*>(slot.parameter) + at;
  T *exp_avg = static_cast<T*>(slot.exp_avg) + at, *exp_avg_sq = static_cast<T*>(slot.exp_avg_sq) + at;
  auto p = load_pack<Size>(parameter), m = load_pack<Size>(exp_avg), v = load_pack<Size>(exp_avg_sq);
  const auto g = load_pack<Size>(static_cast<const Stored*>(slot.grad) + at);
#pragma unroll
  for (int i = 0; i < Size; ++i) adam.update(p.lanes[i], g.lanes[i], m.lanes[i], v.lanes[i]);
  store_pack(parameter, p);
  store_pack(exp_avg, m);
  store_pack(exp_avg_sq, v);
}

template <class Stored, int Capacity>
__global__ void adam_kernel(const __grid_constant__ Table<Capacity> table) {
  using Functor = scalar_math::AdamFunctor<ComputeType<Stored>>;
  constexpr int size = pack_size<Stored>;
  const int which = table.slot_of(blockIdx.x);
  const BareSlot slot = table.slots[which];

  // The bias corrections are in double, which most GPUs are slow at, so one thread works them out for the block.
  auto& adam = block_shared<Functor>();
  if (threadIdx.x == 0) adam = Functor(table.rule, *table.lr, *slot.steps + 1);
  __syncthreads();

  const std::int64_t begin = std::int64_t{blockIdx.x - table.first_block[which]} * tile_elements;
  const std::int64_t end = begin + tile_elements < slot.numel ? begin + tile_elements : slot.numel;
  const bool has_packs =
      is_aligned(slot.parameter) && is_aligned(slot.grad) && is_aligned(slot.exp_avg) && is_aligned(slot.exp_avg_sq);
  const std::int64_t tail = has_packs ? end - end % size : begin, thread = threadIdx.x;
  for (std::int64_t i = begin + thread * size; i < tail; i += std::int64_t{block_threads} * size) {
    update<size, Stored>(adam, slot, i);
  }
  for (std::int64_t i = tail + thread; i < end; i += block_threads) update<1, Stored>(adam, slot, i);

  if (!is_last_block(table.arrivals)) return;
  for (auto i = static_cast<int>(thread); i < table.count; i += block_threads) ++*table.slots[i].steps;
}

template <int Capacity>
void step(const Queue& queue, const Adam& job, std::span<const AdamSlot> slots) {
  Table<Capacity> table{job.lr.as<const double>(), job.scratch.as<std::int64_t>(), job.rule, 0, {}, {}};
  std::int64_t blocks = 0;
  for (const AdamSlot& slot : slots) {
    table.first_block[table.count] = static_cast<unsigned>(blocks);
    table.slots[table.count++] = {
        slot.parameter.data,           slot.grad.data, slot.exp_avg.data, slot.exp_avg_sq.data,
        slot.steps.as<std::int64_t>(), slot.numel};
    blocks += ceil_div(slot.numel, tile_elements);
  }
  const auto kernel = with_real_type(job.dtype, [](auto type) { return &adam_kernel<decltype(type), Capacity>; });
  launch("Adam", queue, {blocks}, kernel, table);
}

}  // namespace

void run(const Adam& job) {
  const Queue queue(job.device);
  for (std::size_t done = 0; done < job.slots.size(); done += large_table) {
    const auto slots = job.slots.subspan(done, std::min<std::size_t>(large_table, job.slots.size() - done));
    (slots.size() <= small_table ? step<small_table> : step<large_table>)(queue, job, slots);
  }
}

}  // namespace sheaf::detail::cu
