// Element-wise ops that a capture has joined. Each thread takes an element through all of them, and only the results
// that someone else needs go to memory. All threads follow the same links, so choosing each op costs little.

#include "cuda/kernels/evaluate.cuh"
#include "cuda/kernels/reduce.cuh"

namespace sheaf::detail::cu {
namespace {

struct ChainPlan {
  explicit ChainPlan(const Chain& job)
      : loop(job.loop), outputs(job.outputs), count(job.loop.count), length(job.length) {
    std::copy_n(job.links, length, links);
  }

  StridedLoop<Loop::max_operands> loop;
  int outputs, count, length;
  Chain::Link links[Chain::most_links];
};

template <class Functor, class T>
__device__ __forceinline__ void apply_fused(const Chain::Link& link, T* registers) {
  if constexpr (Functor::outputs + Functor::inputs <= Chain::Link::most_operands) {
    T out[Functor::outputs], in[Functor::inputs];
    for (int i = 0; i < Functor::inputs; ++i) in[i] = registers[link.registers[Functor::outputs + i]];
    Functor::apply(out, in);
    for (int i = 0; i < Functor::outputs; ++i) registers[link.registers[i]] = out[i];
  }
}

template <class T>
__device__ __forceinline__ void run_element(const ChainPlan& plan, std::int64_t element) {
  const auto& loop = plan.loop;
  std::int64_t position[Chain::most_axes] = {};
#pragma unroll
  for (int axis = Chain::most_axes - 1; axis > 0; --axis) {
    if (axis >= loop.rank) continue;
    const std::int64_t outer = loop.shape[axis].quotient_of(element);
    position[axis] = element - outer * loop.shape[axis].value;
    element = outer;
  }
  position[0] = element;
  const auto offset_in = [&](const LoopOperand& x) {
    std::int64_t offset = position[0] * x.strides[0];
    for (int axis = 1; axis < Chain::most_axes && axis < loop.rank; ++axis) offset += position[axis] * x.strides[axis];
    return offset;
  };

  T registers[Chain::most_registers];
#pragma unroll 1
  for (int i = plan.outputs; i < plan.count; ++i) {
    const LoopOperand& x = loop.operands[i];
    registers[i] = x.data != nullptr ? load_as<T>(x.data, x.dtype, offset_in(x)) : static_cast<T>(x.real);
  }
#pragma unroll 1
  for (int at = 0; at < plan.length; ++at) {
    const Chain::Link& link = plan.links[at];
    if (link.is_fused) {
      switch (FusedOp{link.op}) {
#define SHEAF_CASE(Functor, name) \
  case FusedOp::name: apply_fused<scalar_math::Functor>(link, registers); break;
        SHEAF_FUSED_OPS(SHEAF_CASE)
#undef SHEAF_CASE
      }
      continue;
    }
    T inputs[max_map_inputs];
#pragma unroll
    for (int i = 0; i < max_map_inputs; ++i) inputs[i] = 1 + i < link.count ? registers[link.registers[1 + i]] : T(0);
    registers[link.registers[0]] = scalar_math::evaluate_any(MapOp{link.op}, inputs);
  }
#pragma unroll 1
  for (int i = 0; i < plan.outputs; ++i) {
    const LoopOperand& x = loop.operands[i];
    store_as(x.data, x.dtype, offset_in(x), registers[i]);
  }
}

template <class Fold, class T>
__device__ __forceinline__ void sum_tile(const ReducePlan& sum, std::int64_t tile) {
  sum.size == 4 ? reduce_task<ValueOf<Fold, T>, 4>(sum, tile) : reduce_task<ValueOf<Fold, T>, 1>(sum, tile);
}

/// A block takes a tile of elements at a time. With a sum, those are the rows that a block of the sum's own kernel
/// would take, and it goes on as that would, so the result has the same bits.
template <class T>
__global__ void chain_kernel(const __grid_constant__ ChainPlan plan, const __grid_constant__ ReducePlan sum,
                             std::int64_t tile_size) {
#pragma unroll 1
  for (std::int64_t tile = blockIdx.x; tile * tile_size < plan.loop.numel; tile += gridDim.x) {
    const std::int64_t first = tile * tile_size, limit = first + tile_size;
#pragma unroll 1
    for (std::int64_t i = first + threadIdx.x; i < limit && i < plan.loop.numel; i += blockDim.x)
      run_element<T>(plan, i);
    if (sum.job.in.data == nullptr) continue;
    __syncthreads();
    if (sum.job.op == ReduceOp::sum_squares) {
      sum_tile<scalar_math::SumSquaresFold, double>(sum, tile);
    } else if (std::same_as<T, double> || sum.job.divisor > 1) {
      sum_tile<scalar_math::SumFold, double>(sum, tile);
    } else {
      sum_tile<scalar_math::SumFold, T>(sum, tile);
    }
  }
}

}  // namespace

void run(const Chain& job) {
  const Queue queue(job.loop.device);
  Grid grid = grid_for(queue, job.loop.numel);
  ReducePlan sum = {};
  std::int64_t tile_size = grid.threads;
  if (job.sum.in.data != nullptr) {
    sum = ReducePlan(job.sum, has_quads(job.sum) ? 4 : 1);
    tile_size = block_threads / sum.lanes * job.sum.length;
    grid = {std::min(sum.tiles, queue.gpu.most_blocks())};
  }
  launch(job.name(), queue, grid, job.compute == DType::f64 ? chain_kernel<double> : chain_kernel<float>,
         ChainPlan(job), sum, tile_size);
}

}  // namespace sheaf::detail::cu
