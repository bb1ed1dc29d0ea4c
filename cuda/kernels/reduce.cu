#include <deque>
#include <optional>

#include "core/kernels/unbounded.h"
#include "cuda/kernels/reduce.cuh"

namespace sheaf::detail::cu {
namespace {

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

template <class Compute>
struct ProductOf {
  using T = Compute;
  using Total = std::conditional_t<std::integral<T>, T, Unbounded>;

  static __device__ Total identity() { return Total{1}; }
  static __device__ Total prepare(T x, std::int64_t /*position*/) {
    if constexpr (std::integral<T>)
      return x;
    else
      return Unbounded::of_element(x);
  }
  __device__ Total operator()(Total a, Total b) const { return a * b; }
  static __device__ void finish(const Reduce& job, std::int64_t at, Total total) {
    if constexpr (std::integral<T>)
      store_as(job.out.data, job.out_dtype, at, total);
    else
      store_as(job.out.data, job.out_dtype, at, total.value());
  }
};

template <class Op, int Size>
__global__ void reduce_kernel(const __grid_constant__ ReducePlan plan) {
  for (std::int64_t task = blockIdx.x; task < plan.tiles * plan.chunks; task += gridDim.x)
    reduce_task<Op, Size>(plan, task);
}

template <class Op, int Size>
void launch_reduction(const Reduce& job) {
  const Queue queue(job.device);
  ReducePlan plan(job, Size);
  std::optional<Scratch<Totals<Op, Size>>> partials;
  if (plan.chunks > 1) {
    plan.partials = partials.emplace(queue, plan.tiles * plan.chunks * (block_threads / plan.lanes)).data();
    plan.arrivals = queue.arrivals();
  }
  launch("reduce", queue, {std::min(plan.tiles * plan.chunks, queue.gpu.most_blocks()), block_threads, Size > 1},
         reduce_kernel<Op, Size>, plan);
}

using PlainSum = ValueOf<scalar_math::SumFold, float>;

struct SumPlans {
  ReducePlan plans[Sums::most];
  /// Each takes this many of the blocks, in turn.
  unsigned blocks[Sums::most];
};

__global__ void sums_kernel(const __grid_constant__ SumPlans all) {
  unsigned block = blockIdx.x, i = 0;
  for (; block >= all.blocks[i]; ++i) block -= all.blocks[i];
  const ReducePlan& plan = all.plans[i];
  plan.size == 4 ? reduce_task<PlainSum, 4>(plan, block) : reduce_task<PlainSum, 1>(plan, block);
}

template <class Op>
void reduce_by(const Reduce& job) {
  if constexpr (std::floating_point<typename Op::T>) {
    if (has_quads(job)) return launch_reduction<Op, 4>(job);
  }
  launch_reduction<Op, 1>(job);
}

}  // namespace

void run(const Sums& job) {
  // Only a tile of over `block_threads * run_length` elements has chunks, and so needs a counter.
  static_assert(Sums::most * Sums::largest / block_threads / run_length <= Queue::arrival_counters);
  const Queue queue(job.device);
  SumPlans all = {};
  std::deque<Scratch<float>> partials;
  std::int64_t blocks = 0, counters = 0;
  for (int i = 0; const Reduce& line : job.lines) {
    ReducePlan plan(line, has_quads(line) ? 4 : 1);
    if (plan.chunks > 1) {
      plan.partials =
          partials.emplace_back(queue, plan.tiles * plan.chunks * (block_threads / plan.lanes) * plan.size).data();
      plan.arrivals = queue.arrivals() + std::exchange(counters, counters + plan.tiles);
    }
    blocks += all.blocks[i] = static_cast<unsigned>(plan.tiles * plan.chunks);
    all.plans[i++] = plan;
  }
  launch(job.name(), queue, {blocks}, sums_kernel, all);
}

void run(const Reduce& job) {
  with_compute_type(job.divisor > 1 ? DType::f64 : job.in_dtype, [&](auto type) {
    using namespace scalar_math;
    using T = decltype(type);
    switch (job.op) {
      case ReduceOp::sum: return reduce_by<ValueOf<SumFold, T>>(job);
      case ReduceOp::sum_squares:
        return reduce_by<ValueOf<SumSquaresFold, std::conditional_t<std::integral<T>, T, double>>>(job);
      case ReduceOp::max: return reduce_by<ValueOf<MaxFold, T>>(job);
      case ReduceOp::min: return reduce_by<ValueOf<MinFold, T>>(job);
      case ReduceOp::product: return launch_reduction<ProductOf<T>, 1>(job);
      case ReduceOp::argmax: return reduce_by<PositionOf<MaxFold, T>>(job);
      default: return reduce_by<PositionOf<MinFold, T>>(job);
    }
  });
}

}  // namespace sheaf::detail::cu
