// Element-wise ops on f32, f16 and bf16 rows: a kernel for each functor and type.

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/packed.cuh"

namespace sheaf::detail::cu {
namespace {

using namespace scalar_math;

template <class Stored>
using PackedMapLoop = PackedLoop<Stored, 1 + max_map_inputs>;

template <class Functor, class Stored>
__global__ void map_packed_kernel(const __grid_constant__ PackedMapLoop<Stored> loop) {
  using Values = typename PackedMapLoop<Stored>::Values;
  using Result = std::conditional_t<Functor::domain == Domain::test, bool, Stored>;
  for (std::int64_t pack = first_item(); pack < loop.packs; pack += item_step()) {
    const auto place = loop.locate(pack);
    Values inputs[Functor::inputs], results;
#pragma unroll
    for (int i = 0; i < Functor::inputs; ++i) inputs[i] = loop.load(1 + i, place);
#pragma unroll
    for (int lane = 0; lane < pack_size<Stored>; ++lane) {
      float arguments[Functor::inputs];
      for (int i = 0; i < Functor::inputs; ++i) arguments[i] = inputs[i].lanes[lane];
      results.lanes[lane] = evaluate<Functor>(arguments);
    }
    loop.template store<Result>(place, results);
  }
}

template <class Stored>
void run_packed(const Queue& queue, MapOp op, const Loop& loop) {
#define SHEAF_KERNEL(Functor, name) map_packed_kernel<Functor, Stored>,
  static void (*const kernels[])(PackedMapLoop<Stored>) = {SHEAF_MAP_OPS(SHEAF_KERNEL)};
#undef SHEAF_KERNEL
  const PackedMapLoop<Stored> packed(loop);
  launch(name_of(op), queue, grid_for_packs(queue, packed.packs), kernels[static_cast<int>(op)], packed);
}

}  // namespace

bool map_packed(const Queue& queue, MapOp op, DType compute, const Loop& loop) {
  const bool gives_bool = traits_of(op).domain == Domain::test;
  const DType result = loop.operands[0].dtype, stored = gives_bool ? loop.operands[1].dtype : result;
  if (compute != DType::f32 || compute_type(stored) != DType::f32) return false;
  if ((gives_bool && result != DType::boolean) || !is_packable(loop, stored)) return false;
  (stored == DType::f32   ? run_packed<float>
   : stored == DType::f16 ? run_packed<Half>
                          : run_packed<BFloat16>)(queue, op, loop);
  return true;
}

}  // namespace sheaf::detail::cu
