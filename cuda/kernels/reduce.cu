// Reductions of [outer, length, inner] over `length`.
//
// No thread folds more than a short run. A longer axis is cut into chunks, whose totals are reduced again by the same
// kernels. That keeps rounding errors small, and since the grouping depends on the shape alone and nothing is atomic,
// the result never varies.

#include <bit>
#include <cub/block/block_reduce.cuh>

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

constexpr int run_length = 32;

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

/// A fold that gives the first position of the extreme.
template <class Fold, class Compute>
struct PositionOf {
  using T = Compute;
  struct Total {
    T value;
    std::int64_t position;
  };

  static __device__ Total identity() { return {Fold::template identity<T>(), INT64_MAX}; }
  static __device__ Total prepare(T x, std::int64_t position) { return {x, position}; }
  __device__ Total operator()(Total a, Total b) const {
    return Fold::beats(a.value, b.value) || (!Fold::beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
  static __device__ void finish(const Reduce& job, std::int64_t at, Total total) {
    job.out.as<std::int64_t>()[at] = total.position;
  }
};

/// Reduces [outer, length, inner] to [outer, chunks, inner].
template <class Op>
struct Pass {
  using Total = typename Op::Total;

  /// One thread's share of a total: every `lanes`-th element of a chunk.
  __device__ __forceinline__ Total fold_run(std::int64_t total_index, int lane) const {
    const std::int64_t column = total_index % job.inner, chunk = total_index / job.inner % chunks;
    const std::int64_t base = total_index / job.inner / chunks * job.length * job.inner + column;
    const std::int64_t begin = chunk * lanes * run_length, limit = begin + std::int64_t{lanes} * run_length;
    const std::int64_t end = limit < job.length ? limit : job.length;
    Total total = Op::identity();
    if (earlier != nullptr) {
      for (std::int64_t i = begin + lane; i < end; i += lanes) total = Op()(total, earlier[base + i * job.inner]);
      return total;
    }
    // The choice of type stays outside the loop, so that several loads can be in flight.
    on_type(job.in_dtype, [&](auto type) {
      using Stored = decltype(type);
      if constexpr (std::same_as<ComputeType<Stored>, typename Op::T> ||
                    (std::same_as<typename Op::T, double> && !std::integral<Stored>)) {
        const Stored* in = job.in.as<const Stored>() + base;
#pragma unroll 4
        for (std::int64_t i = begin + lane; i < end; i += lanes) {
          total = Op()(total, Op::prepare(convert<typename Op::T>(in[i * job.inner]), i));
        }
      }
    });
    return total;
  }

  __device__ void write(std::int64_t total_index, Total total) const {
    if (later == nullptr) return Op::finish(job, total_index, total);
    later[total_index] = total;
  }

  Reduce job;
  /// The totals of the pass before, and those for the pass after. Null for the job's own input and output.
  const Total* earlier;
  Total* later;
  std::int64_t chunks, totals;
  /// Threads that share one total: a power of two.
  int lanes;
};

/// Long contiguous rows: a whole block for each total.
template <class Op>
__global__ void reduce_rows_kernel(const __grid_constant__ Pass<Op> pass) {
  using BlockReduce = cub::BlockReduce<typename Op::Total, block_threads>;
  auto& storage = block_shared<typename BlockReduce::TempStorage>();
  for (std::int64_t index = blockIdx.x; index < pass.totals; index += gridDim.x) {
    const auto total = BlockReduce(storage).Reduce(pass.fold_run(index, static_cast<int>(threadIdx.x)), Op());
    if (threadIdx.x == 0) pass.write(index, total);
    __syncthreads();
  }
}

/// Columns and short rows: a block takes several totals at once, with neighbouring threads on neighbouring elements.
template <class Op>
__global__ void reduce_tiles_kernel(const __grid_constant__ Pass<Op> pass) {
  auto& partial = block_shared<typename Op::Total[block_threads]>();
  const int thread = static_cast<int>(threadIdx.x), width = block_threads / pass.lanes;
  const bool along_rows = pass.job.inner == 1;
  const int lane = along_rows ? thread % pass.lanes : thread / width, lane_step = along_rows ? 1 : width;
  const int member = along_rows ? thread / pass.lanes : thread % width;
  for (std::int64_t first = std::int64_t{blockIdx.x} * width; first < pass.totals;
       first += std::int64_t{gridDim.x} * width) {
    const std::int64_t index = first + member;
    auto total = index < pass.totals ? pass.fold_run(index, lane) : Op::identity();
    for (int half = pass.lanes / 2; half > 0; half /= 2) {
      partial[thread] = total;
      __syncthreads();
      if (lane < half) total = Op()(total, partial[thread + half * lane_step]);
      __syncthreads();
    }
    if (lane == 0 && index < pass.totals) pass.write(index, total);
  }
}

int lanes_for(const Reduce& job) {
  const auto power_for = [](std::int64_t count) {
    return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(count, block_threads))));
  };
  // Columns leave room in the block for up to a warp of them, side by side.
  return std::min(power_for(ceil_div(job.length, 8)), block_threads / power_for(std::min<std::int64_t>(job.inner, 32)));
}

template <class Op>
void launch_passes(const Queue& queue, Reduce job, const typename Op::Total* earlier) {
  const int lanes = lanes_for(job);
  const std::int64_t chunks = ceil_div(job.length, std::int64_t{lanes} * run_length);
  const std::int64_t totals = job.outer * chunks * job.inner;
  const Grid grid = {std::min(ceil_div(totals, block_threads / lanes), queue.gpu.most_blocks())};
  const auto kernel = lanes == block_threads ? reduce_rows_kernel<Op> : reduce_tiles_kernel<Op>;
  if (chunks == 1) return launch("reduce", queue, grid, kernel, Pass<Op>{job, earlier, nullptr, chunks, totals, lanes});
  const Scratch<typename Op::Total> later(queue, totals);
  launch("reduce", queue, grid, kernel, Pass<Op>{job, earlier, later.data(), chunks, totals, lanes});
  job.length = chunks;
  launch_passes<Op>(queue, job, later.data());
}

}  // namespace

void run(const Reduce& job) {
  const Queue queue(job.device);
  with_compute_type(job.divisor > 1 ? DType::f64 : job.in_dtype, [&](auto type) {
    using namespace scalar_math;
    using T = decltype(type);
    switch (job.op) {
      case ReduceOp::sum: return launch_passes<ValueOf<SumFold, T>>(queue, job, nullptr);
      case ReduceOp::sum_squares:
        return launch_passes<ValueOf<SumSquaresFold, std::conditional_t<std::integral<T>, T, double>>>(queue, job,
                                                                                                       nullptr);
      case ReduceOp::max: return launch_passes<ValueOf<MaxFold, T>>(queue, job, nullptr);
      case ReduceOp::min: return launch_passes<ValueOf<MinFold, T>>(queue, job, nullptr);
      case ReduceOp::argmax: return launch_passes<PositionOf<MaxFold, T>>(queue, job, nullptr);
      default: return launch_passes<PositionOf<MinFold, T>>(queue, job, nullptr);
    }
  });
}

}  // namespace sheaf::detail::cu
