// Adam: one launch for all parameters. The step counts and the rate are read on the device, so a captured launch stays
// right when it is replayed.

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/last_block.cuh"
#include "cuda/kernels/list.cuh"

namespace sheaf::detail::cu {
namespace {

struct BareAdamSlot {
  void *parameter, *grad, *exp_avg, *exp_avg_sq;
  std::int64_t *steps, numel;
};

template <int Size, class Stored, class T>
__device__ __forceinline__ void update(const scalar_math::AdamFunctor<T>& adam, const BareAdamSlot& slot,
                                       std::int64_t at) {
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

template <class Stored, class Table>
__global__ void adam_kernel(const __grid_constant__ Table list, AdamRule rule, const double* lr, void* arrivals) {
  using Functor = scalar_math::AdamFunctor<ComputeType<Stored>>;
  const auto tile = list.tile();
  const BareAdamSlot slot = tile.slot;

  // The bias corrections are in double, which most GPUs are slow at, so one thread works them out for the block.
  auto& adam = block_shared<Functor>();
  if (threadIdx.x == 0) adam = Functor(rule, *lr, *slot.steps + 1);
  __syncthreads();

  const bool has_packs =
      is_aligned(slot.parameter) && is_aligned(slot.grad) && is_aligned(slot.exp_avg) && is_aligned(slot.exp_avg_sq);
  tile.template for_each<pack_size<Stored>>(
      has_packs, [&](auto size, std::int64_t at) { update<decltype(size)::value, Stored>(adam, slot, at); });

  if (!is_last_block(arrivals, gridDim.x)) return;
  for (auto i = static_cast<int>(threadIdx.x); i < list.count; i += block_threads) ++*list.slots[i].steps;
}

}  // namespace

void run(const Adam& job) {
  const Queue queue(job.device);
  const auto bare = [](const AdamSlot& slot) {
    return BareAdamSlot{slot.parameter.data,           slot.grad.data, slot.exp_avg.data, slot.exp_avg_sq.data,
                        slot.steps.as<std::int64_t>(), slot.numel};
  };
  for_each_list(job.slots, bare, [&]<class Table>(const Table& list) {
    const auto kernel = with_real_type(job.dtype, [](auto type) { return &adam_kernel<decltype(type), Table>; });
    launch("Adam", queue, {list.blocks}, kernel, list, job.rule, job.lr.as<const double>(), job.scratch.data);
  });
}

}  // namespace sheaf::detail::cu
