// An element-wise op, and the norm, over a list of tensors.

#include <cub/block/block_reduce.cuh>

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/last_block.cuh"
#include "cuda/kernels/list.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

constexpr int slot_inputs = MapSlot::most_inputs;

struct BareMapSlot {
  void *out, *inputs[slot_inputs];
  std::int64_t numel;
  DType dtypes[slot_inputs];
  bool are_lines[slot_inputs];
};

struct Numbers {
  double values[slot_inputs];
};

/// One kernel for each type serves every op: all threads take the same case.
template <class Stored, class Table>
__global__ void map_list_kernel(const __grid_constant__ Table list, MapOp op, Numbers numbers) {
  using T = ComputeType<Stored>;
  const auto tile = list.tile();
  const BareMapSlot& slot = tile.slot;
  T singles[slot_inputs];
  bool has_packs = is_aligned(slot.out);
#pragma unroll
  for (int i = 0; i < slot_inputs; ++i) {
    const bool is_stored = slot.inputs[i] != nullptr && !slot.are_lines[i];
    singles[i] = is_stored ? load_as<T>(slot.inputs[i], slot.dtypes[i], 0) : static_cast<T>(numbers.values[i]);
    has_packs = has_packs && (!slot.are_lines[i] || is_aligned(slot.inputs[i]));
  }
  tile.template for_each<pack_size<Stored>>(has_packs, [&](auto given, std::int64_t at) {
    constexpr int size = decltype(given)::value;
    T in[size][slot_inputs];
#pragma unroll
    for (int i = 0; i < slot_inputs; ++i) {
      Pack<T, size> line = {};
      if (slot.are_lines[i]) line = load_pack<size>(static_cast<const Stored*>(slot.inputs[i]) + at);
      for (int lane = 0; lane < size; ++lane) in[lane][i] = slot.are_lines[i] ? line.lanes[lane] : singles[i];
    }
    Pack<T, size> out = {};
    switch (op) {
#define SHEAF_CASE(Functor, name)                                                                                    \
  case MapOp::name:                                                                                                  \
    for (int lane = 0; lane < size; ++lane) out.lanes[lane] = scalar_math::evaluate<scalar_math::Functor>(in[lane]); \
    break;
      SHEAF_LIST_OPS(SHEAF_CASE)
#undef SHEAF_CASE
      default: break;
    }
    store_pack(static_cast<Stored*>(slot.out) + at, out);
  });
}

struct BareLine {
  const void* data;
  std::int64_t numel;
  DType dtype;
};

struct NormEnd {
  /// One for each block of every launch, and the first that is this launch's.
  double* sums;
  std::int64_t first;
  /// Null until the last launch.
  unsigned* arrivals;
  void *norm, *factor;
  DType dtype;
  double limit;
};

struct Plus {
  __device__ double operator()(double a, double b) const { return a + b; }
};

/// Each block sums the squares of its tile, and the last adds those sums in order.
template <class Table>
__global__ void list_norm_kernel(const __grid_constant__ Table list, NormEnd end) {
  using BlockReduce = cub::BlockReduce<double, block_threads>;
  auto& storage = block_shared<BlockReduce::TempStorage>();
  const auto tile = list.tile();
  double sum = 0;
  on_type(tile.slot.dtype, [&](auto type) {
    using Stored = decltype(type);
    if constexpr (!std::integral<Stored>) {
      tile.template for_each<pack_size<Stored>>(is_aligned(tile.slot.data), [&](auto size, std::int64_t at) {
        const auto pack = load_pack<decltype(size)::value>(static_cast<const Stored*>(tile.slot.data) + at);
        for (const double x : pack.lanes) sum += x * x;
      });
    }
  });
  sum = BlockReduce(storage).Reduce(sum, Plus());
  if (threadIdx.x == 0) end.sums[end.first + blockIdx.x] = sum;
  if (end.arrivals == nullptr || !is_last_block(end.arrivals, gridDim.x)) return;

  sum = 0;
  for (std::int64_t i = threadIdx.x; i < end.first + gridDim.x; i += block_threads) sum += end.sums[i];
  const double norm = std::sqrt(BlockReduce(storage).Reduce(sum, Plus()));
  if (threadIdx.x != 0) return;
  store_as(end.norm, end.dtype, 0, norm);
  store_as(end.factor, end.dtype, 0, ListNorm::factor_for(norm, end.limit));
}

}  // namespace

void run(const MapList& job) {
  const Queue queue(job.device);
  const auto bare = [](const MapSlot& slot) {
    BareMapSlot result = {slot.out.data, {}, slot.numel, {}, {}};
    for (int i = 0; i < slot_inputs; ++i) {
      result.inputs[i] = slot.inputs[i].data;
      result.dtypes[i] = slot.inputs[i].dtype;
      result.are_lines[i] = slot.inputs[i].data != nullptr && !slot.inputs[i].is_single;
    }
    return result;
  };
  for_each_list(job.slots, bare, [&]<class Table>(const Table& list) {
    const auto kernel = with_real_type(job.dtype, [](auto type) { return &map_list_kernel<decltype(type), Table>; });
    launch(job.name(), queue, {list.blocks}, kernel, list, job.op, bits_as<Numbers>(job.numbers));
  });
}

void run(const ListNorm& job) {
  const Queue queue(job.device);
  std::int64_t blocks = 0;
  for (const ListNorm::Line& line : job.lines) blocks += ceil_div(line.numel, tile_elements);
  const Scratch<double> sums(queue, blocks);
  NormEnd end = {sums.data(), 0, nullptr, job.norm.data, job.factor.data, job.dtype, job.limit};
  const auto bare = [](const ListNorm::Line& line) { return BareLine{line.data, line.numel, line.dtype}; };
  for_each_list(job.lines, bare, [&]<class Table>(const Table& list) {
    if (end.first + list.blocks == blocks) end.arrivals = queue.arrivals();
    launch(job.name(), queue, {list.blocks}, list_norm_kernel<Table>, list, end);
    end.first += list.blocks;
  });
}

}  // namespace sheaf::detail::cu
