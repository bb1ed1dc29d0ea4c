// Row functors: one launch for a softmax, a cross entropy or a norm layer, and one for its gradient.
//
// A team of threads shares a row, and neighbours take neighbouring elements, four at a time where they can. A short row
// gets a part of a warp, so that a warp has work for all its threads, and its folds are a few shuffles with no barrier.
// A long one gets a block. Each pass reads the row again, which is in the cache by then.

#include <bit>

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/packed.cuh"
#include "cuda/kernels/report_fault.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

struct RowPlan {
  /// Over the rows.
  StridedLoop<RowOperands::most> rows;
  std::int64_t length, steps[RowOperands::most];
  /// Threads that share a row: a power of two up to a warp, or a block.
  int team;
  Fault* fault;
  const char *caller, *message;
};

/// Calls `f(T{})` for a type that computes in f32.
template <class F>
__device__ __forceinline__ auto on_narrow_type(DType dtype, F f) {
  return dtype == DType::f32 ? f(float{}) : (dtype == DType::f16 ? f(Half{}) : f(BFloat16{}));
}

/// One thread's view of its row, as core/kernels/rows-inl.h describes. It moves `Size` elements at a time.
template <class Functor, class T, int Size>
class TeamRow {
  static constexpr int outputs = Functor::operands.outputs, inputs = Functor::operands.inputs,
                       first_input = outputs + Functor::operands.row_outputs;
  /// An array cannot be empty.
  static constexpr int output_room = outputs > 0 ? outputs : 1;

 public:
  using Value = T;

  __device__ __forceinline__ TeamRow(const RowPlan& plan, std::int64_t row)
      : plan_(plan),
        place_(plan.rows.locate(row)),
        rank_(static_cast<int>(threadIdx.x) & (plan.team - 1)),
        mask_(plan.team >= warp_threads ? ~0U : ((1U << plan.team) - 1) << (threadIdx.x % warp_threads - rank_)) {}

  struct At {
    __device__ __forceinline__ T operator[](int i) const { return in[i]; }
    __device__ __forceinline__ void put(int i, T value) { out[i] = value; }
    __device__ __forceinline__ T keep(T value) const { return value; }
    template <class Again>
    __device__ __forceinline__ T kept(const Again& again) const {
      return again();
    }
    __device__ __forceinline__ T sum_before(T value) const { return row.sum_before(is_inside ? value : T(0)); }

    TeamRow& row;
    T position;
    bool is_inside;
    T in[inputs], out[output_room];
  };

  template <class Fold, class F>
  __device__ __forceinline__ T fold(F f) {
    T total = Fold::template identity<T>();
    visit<false>([&](At& at) {
      const T value = f(at);
      if (at.is_inside) total = Fold::combine(total, value);
    });
    // Both of a pair work out the same, so every thread ends with the same bits.
    for (int distance = 1; distance < plan_.team && distance < warp_threads; distance *= 2)
      total = Fold::combine(total, __shfl_xor_sync(mask_, total, distance));
    if (plan_.team <= warp_threads) return total;

    auto& totals = block_shared<T[block_threads / warp_threads]>();
    if (rank_ % warp_threads == 0) totals[rank_ / warp_threads] = total;
    __syncthreads();
    total = Fold::template identity<T>();
    for (const T part : totals) total = Fold::combine(total, part);
    __syncthreads();
    return total;
  }

  template <class F>
  __device__ __forceinline__ void each(F f) {
    visit<true>(f);
  }

  __device__ __forceinline__ T get(int i) const {
    return plan_.rows.template load<T>(first_input + inputs + i, place_);
  }
  __device__ __forceinline__ void put(int i, T value) const {
    const LoopOperand& out = plan_.rows.operands[outputs + i];
    if (rank_ == 0 && out.data != nullptr) store_as(out.data, out.dtype, place_.offsets[outputs + i], value);
  }
  __device__ __forceinline__ bool wants(int i) const { return plan_.rows.operands[i].data != nullptr; }
  __device__ __forceinline__ T length() const { return static_cast<T>(plan_.length); }
  __device__ __forceinline__ void require(bool condition, T value) const {
    if (!condition) report_fault(plan_.fault, plan_.caller, convert<std::int64_t>(value), plan_.length, plan_.message);
  }

 private:
  template <bool Writes, class F>
  __device__ __forceinline__ void visit(F f) {
    // A running sum needs the whole team at every step, so its threads go on past the end.
    const std::int64_t end = plan_.length + (Functor::is_in_order && !Writes ? rank_ : 0);
    for (std::int64_t first = rank_ * Size; first < end; first += plan_.team * Size) {
      const bool is_inside = !Functor::is_in_order || first < plan_.length;
      Pack<T, Size> in[inputs], out[output_room];
#pragma unroll
      for (int i = 0; i < inputs; ++i) in[i] = load(first_input + i, is_inside ? first : 0);
#pragma unroll
      for (int lane = 0; lane < Size; ++lane) {
        At at = {*this, static_cast<T>(first + lane), is_inside, {}, {}};
        for (int i = 0; i < inputs; ++i) at.in[i] = in[i].lanes[lane];
        f(at);
        for (int i = 0; i < outputs; ++i) out[i].lanes[lane] = at.out[i];
      }
#pragma unroll
      for (int i = 0; Writes && i < outputs; ++i) store(i, first, out[i]);
    }
  }

  __device__ __forceinline__ Pack<T, Size> load(int i, std::int64_t position) const {
    const LoopOperand& x = plan_.rows.operands[i];
    const std::int64_t at = place_.offsets[i] + position * plan_.steps[i];
    if constexpr (Size > 1) {
      if (plan_.steps[i] != 0)
        return on_narrow_type(
            x.dtype, [&](auto type) { return load_pack<Size>(static_cast<const decltype(type)*>(x.data) + at); });
    }
    const T value = x.data != nullptr ? load_as<T>(x.data, x.dtype, at) : static_cast<T>(x.real);
    Pack<T, Size> values;
    for (T& lane : values.lanes) lane = value;
    return values;
  }

  __device__ __forceinline__ void store(int i, std::int64_t position, const Pack<T, Size>& values) const {
    const LoopOperand& x = plan_.rows.operands[i];
    const std::int64_t at = place_.offsets[i] + position * plan_.steps[i];
    if (x.data == nullptr) return;
    if constexpr (Size > 1)
      on_narrow_type(x.dtype, [&](auto type) { store_pack(static_cast<decltype(type)*>(x.data) + at, values); });
    else
      store_as(x.data, x.dtype, at, values.lanes[0]);
  }

  __device__ __forceinline__ T sum_before(T value) {
    const int team = plan_.team;
    for (int distance = 1; distance < team; distance *= 2) {
      const T earlier = __shfl_up_sync(mask_, value, distance, team);
      if (rank_ >= distance) value += earlier;
    }
    const T earlier = __shfl_up_sync(mask_, value, 1, team), before = sum_so_far_ + (rank_ > 0 ? earlier : T(0));
    sum_so_far_ += __shfl_sync(mask_, value, team - 1, team);
    return before;
  }

  const RowPlan& plan_;
  StridedLoop<RowOperands::most>::Place place_;
  int rank_;
  unsigned mask_;
  T sum_so_far_ = 0;
};

template <class Functor, class T, int Size>
__global__ void rows_kernel(const __grid_constant__ RowPlan plan, int team_bits) {
  for (std::int64_t number = first_item() >> team_bits; number < plan.rows.numel; number += item_step() >> team_bits) {
    TeamRow<Functor, T, Size> row(plan, number);
    Functor::apply(row);
  }
}

/// Whether each operand is the same all along a row, or is rows of whole, aligned fours that compute in f32.
bool has_quads(const RowWise& job) {
  const Loop& loop = job.loop;
  const int last = loop.rank - 1;
  const auto is_fit = [&](const LoopOperand& x) {
    return x.strides[last] == 0 ||
           (x.strides[last] == 1 && compute_type(x.dtype) == DType::f32 &&
            is_quad_aligned(x.data, element_size(x.dtype)) &&
            (loop.numel == loop.shape[last] ||
             std::all_of(x.strides, x.strides + last, [](std::int64_t s) { return s % 4 == 0; })));
  };
  return job.compute == DType::f32 && loop.shape[last] % 4 == 0 &&
         std::all_of(loop.operands, loop.operands + loop.count, is_fit);
}

int team_for(const RowWise& job, bool is_in_order) {
  const int last = job.loop.rank - 1;
  const std::int64_t length = job.loop.shape[last], rows = job.loop.numel / length;
  // Where rows lie side by side, it is a thread for each that puts neighbours on neighbouring elements.
  if (job.loop.operands[job.outputs].strides[last] > 1 && length <= 256 && rows >= 32 * length) return 1;
  if (length > 2048 && !is_in_order) return block_threads;
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(ceil_div(length, 4), warp_threads))));
}

template <class Functor>
void launch_rows(const RowWise& job) {
  const Queue queue(job.loop.device);
  Loop rows = job.loop;
  const std::int64_t length = rows.shape[--rows.rank];
  rows.numel /= length;
  RowPlan plan = {StridedLoop<RowOperands::most>(rows),
                  length,
                  {},
                  team_for(job, Functor::is_in_order),
                  queue.gpu.fault(),
                  job.caller,
                  job.message};
  for (int i = 0; i < rows.count; ++i) plan.steps[i] = rows.operands[i].strides[rows.rank];
  Grid grid = grid_for(queue, rows.numel * plan.team);
  auto kernel = rows_kernel<Functor, double, 1>;
  // A product's gradient always needs the range of f64.
  if constexpr (!std::same_as<Functor, scalar_math::ProdGrad>) {
    if (job.compute == DType::f32) kernel = rows_kernel<Functor, float, 1>;
    if constexpr (!Functor::is_in_order) {
      grid.is_packed = has_quads(job);
      if (grid.is_packed) kernel = rows_kernel<Functor, float, 4>;
    }
  }
  launch(job.name(), queue, grid, kernel, plan, std::countr_zero(static_cast<unsigned>(plan.team)));
}

}  // namespace

void run(const RowWise& job) {
  switch (job.op) {
#define SHEAF_CASE(Functor, name) \
  case RowOp::name: return launch_rows<scalar_math::Functor>(job);
    SHEAF_ROW_OPS(SHEAF_CASE)
#undef SHEAF_CASE
  }
}

}  // namespace sheaf::detail::cu
