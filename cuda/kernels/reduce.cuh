#pragma once

// Reductions of [outer, length, inner] over `length`, in one launch.
//
// A block takes a tile of neighbouring totals. Where there are too few tiles to fill the GPU, the axis is cut into
// chunks, and the last block of a tile to finish folds the totals of its chunks. A thread folds in short runs, which
// keeps rounding errors small. The grouping depends on the shape and the alignment alone, so the result never varies.

#include <bit>

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/last_block.cuh"
#include "cuda/kernels/packed.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {

inline constexpr int run_length = 32;

/// A fold that gives a value.
template <class Fold, class Compute>
struct ValueOf {
  using T = Compute;
  using Total = T;

  static __device__ Total identity() { return Fold::template identity<T>(); }
  static __device__ Total prepare(T x, std::int64_t /*position*/) { return Fold::prepare(x); }
  __device__ Total operator()(Total a, Total b) const { return Fold::combine(a, b); }
  static __device__ void finish(const Reduce& job, std::int64_t at, Total total) {
    if constexpr (std::floating_point<T>) total /= static_cast<T>(job.divisor);
    store_as(job.out.data, job.out_dtype, at, total);
  }
};

/// A thread loads `Size` neighbours at a time. In a row they go into one total, and in columns into one each. A member
/// is that row, or those columns.
struct ReducePlan {
  ReducePlan() = default;
  ReducePlan(const Reduce& given, int load_size)
      : job(given),
        size(load_size),
        is_of_rows(job.inner == 1),
        columns(is_of_rows ? 1 : job.inner / size),
        members(job.outer * columns.value),
        loads(is_of_rows ? job.length / size : job.length) {
    const auto power_for = [](std::int64_t count) {
      return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(count, block_threads))));
    };
    // Columns leave room in the block for 128 bytes of them, side by side.
    lanes = std::min(power_for(ceil_div(loads, 8)),
                     block_threads / power_for(std::min<std::int64_t>(columns.value, 32 / size)));
    lane_bits = std::countr_zero(static_cast<unsigned>(lanes));
    tiles = ceil_div(members, block_threads / lanes);
    chunks = static_cast<int>(
        std::clamp<std::int64_t>(Queue::arrival_counters / tiles, 1, ceil_div(loads, lanes * run_length)));
    chunk_loads = ceil_div(ceil_div(loads, chunks), lanes) * lanes;
  }

  Reduce job;
  int size;
  bool is_of_rows;
  Divisor columns;
  std::int64_t members, loads, tiles, chunk_loads;
  /// `lanes` threads share a member: a power of two.
  int lanes, lane_bits, chunks;
  void* partials = nullptr;
  unsigned* arrivals = nullptr;
};

template <class Op, int Size>
struct Totals {
  static __device__ __forceinline__ Totals identity() {
    Totals totals;
    for (auto& part : totals.parts) part = Op::identity();
    return totals;
  }
  __device__ __forceinline__ void add(const Totals& other) {
    for (int i = 0; i < Size; ++i) parts[i] = Op()(parts[i], other.parts[i]);
  }

  typename Op::Total parts[Size];
};

/// Every `lanes`-th load of a member, from `first` up to `end`.
template <class Op, int Size>
__device__ __forceinline__ Totals<Op, Size> fold_share(const ReducePlan& plan, std::int64_t member, std::int64_t first,
                                                       std::int64_t end) {
  const Reduce& job = plan.job;
  const std::int64_t outer = plan.columns.quotient_of(member), step = plan.is_of_rows ? Size : job.inner;
  const std::int64_t base = outer * job.length * job.inner + (member - outer * plan.columns.value) * Size;
  auto totals = Totals<Op, Size>::identity();
  // The choice of type stays outside the loop, so that several loads can be in flight.
  on_type(job.in_dtype, [&](auto type) {
    using Stored = decltype(type);
    using T = typename Op::T;
    if constexpr (std::same_as<ComputeType<Stored>, T> || (std::same_as<T, double> && !std::integral<Stored>)) {
      for (std::int64_t i = first; i < end;) {
        auto run = Totals<Op, Size>::identity();
        // Counted by a shift, or the compiler would divide to unroll the loop.
        const std::int64_t left = (end - i + plan.lanes - 1) >> plan.lane_bits;
        const int count = left < run_length ? static_cast<int>(left) : run_length;
#pragma unroll 4
        for (int n = 0; n < count; ++n, i += plan.lanes) {
          const auto pack = load_pack<Size>(job.in.as<const Stored>() + base + i * step);
          for (int k = 0; k < Size; ++k)
            run.parts[k] =
                Op()(run.parts[k], Op::prepare(static_cast<T>(pack.lanes[k]), plan.is_of_rows ? i * Size + k : i));
        }
        totals.add(run);
      }
    }
  });
  return totals;
}

/// The result is in each member's lane 0. Its lanes are `lane_step` threads apart.
template <class Folded>
__device__ __forceinline__ void fold_lanes(Folded& totals, int lanes, int lane, int lane_step) {
  auto& shared = block_shared<Folded[block_threads]>();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) shared[threadIdx.x] = totals;
    __syncthreads();
    if (lane < half) totals.add(shared[threadIdx.x + half * lane_step]);
  }
  if (lanes > 1) __syncthreads();
}

/// A block's work on one chunk of one tile.
template <class Op, int Size>
__device__ __forceinline__ void reduce_task(const ReducePlan& plan, std::int64_t task) {
  using Folded = Totals<Op, Size>;
  // Neighbouring threads are on neighbouring elements.
  const int thread = static_cast<int>(threadIdx.x), lanes = plan.lanes, width = block_threads / lanes;
  const int lane = plan.is_of_rows ? thread % lanes : thread / width, lane_step = plan.is_of_rows ? 1 : width;
  const int own = plan.is_of_rows ? thread / lanes : thread % width;
  // Tasks are few wherever there are chunks.
  const int chunk = plan.chunks == 1 ? 0 : static_cast<int>(task) % plan.chunks;
  const std::int64_t tile = plan.chunks == 1 ? task : static_cast<int>(task) / plan.chunks, member = tile * width + own;
  const std::int64_t first = chunk * plan.chunk_loads, limit = first + plan.chunk_loads;
  const bool is_inside = member < plan.members;
  Folded totals = is_inside ? fold_share<Op, Size>(plan, member, first + lane, limit < plan.loads ? limit : plan.loads)
                            : Folded::identity();
  fold_lanes(totals, lanes, lane, lane_step);
  if (plan.chunks > 1) {
    Folded* partials = static_cast<Folded*>(plan.partials) + tile * plan.chunks * width + own;
    if (lane == 0) partials[chunk * width] = totals;
    if (!is_last_block(plan.arrivals + tile, plan.chunks)) return;
    totals = Folded::identity();
    for (int i = lane; i < plan.chunks; i += lanes) totals.add(partials[i * width]);
    fold_lanes(totals, lanes, lane, lane_step);
  }
  if (lane != 0 || !is_inside) return;
  for (int k = 1; plan.is_of_rows && k < Size; ++k) totals.parts[0] = Op()(totals.parts[0], totals.parts[k]);
#pragma unroll
  for (int k = 0; k < Size; ++k) {
    if (k == 0 || !plan.is_of_rows) Op::finish(plan.job, plan.is_of_rows ? member : member * Size + k, totals.parts[k]);
  }
}

/// Whether a thread can load four real numbers at a time.
inline bool has_quads(const Reduce& job) {
  return (job.inner == 1 ? job.length : job.inner) % 4 == 0 && is_quad_aligned(job.in.data, element_size(job.in_dtype));
}

}  // namespace sheaf::detail::cu
