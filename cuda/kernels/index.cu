// Reads, writes and sums at positions that tensors give.

#include <bit>

#include "core/jobs/backend.h"
#include "cuda/kernels/radix_sort.h"
#include "cuda/kernels/report_fault.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

/// Where an element lies in the dense tensor and in the indexed one.
struct Offsets {
  std::int64_t dense, indexed;
  bool is_valid;
};

struct IndexLoop {
  IndexLoop(const Indexed& job, const Loop& walk, Fault* record)
      : loop(walk), choices(walk.count - 2), op(job.op), fault(record) {
    std::copy_n(job.axes, choices, axes);
  }

  __device__ __forceinline__ Offsets locate(std::int64_t element) const {
    const auto place = loop.locate(element);
    Offsets offsets = {place.offsets[0], place.offsets[1], true};
#pragma unroll
    for (int i = 0; i < max_rank; ++i) {
      if (i >= choices) break;
      const LoopOperand& given = loop.operands[2 + i];
      const std::int64_t at = place.offsets[2 + i], size = axes[i].size;
      const std::int64_t position = given.dtype == DType::i64 ? static_cast<const std::int64_t*>(given.data)[at]
                                                              : static_cast<const std::int32_t*>(given.data)[at];
      if (position < -size || position >= size) {
        report_fault(fault, op, position, size);
        return {0, 0, false};
      }
      offsets.indexed += (position < 0 ? position + size : position) * axes[i].stride;
    }
    return offsets;
  }

  StridedLoop<2 + max_rank> loop;
  int choices;
  Indexed::Axis axes[max_rank] = {};
  const char* op;
  Fault* fault;
};

/// Moves bits, so one kernel serves all types of a size. Of several writes to one place, any may win.
template <class Bits>
__global__ void move_kernel(const __grid_constant__ IndexLoop job, bool is_read) {
  auto *dense = static_cast<Bits*>(job.loop.operands[0].data), *indexed = static_cast<Bits*>(job.loop.operands[1].data);
  for (std::int64_t element = first_item(); element < job.loop.numel; element += item_step()) {
    const Offsets at = job.locate(element);
    if (!at.is_valid) continue;
    if (is_read) {
      dense[at.dense] = indexed[at.indexed];
    } else {
      indexed[at.indexed] = dense[at.dense];
    }
  }
}

void move(const Queue& queue, const Indexed& job) {
  const std::size_t size = element_size(job.loop.operands[0].dtype);
  const auto kernel = size <= 2 ? (size == 1 ? move_kernel<std::uint8_t> : move_kernel<std::uint16_t>)
                                : (size == 4 ? move_kernel<std::uint32_t> : move_kernel<std::uint64_t>);
  launch(job.op, queue, grid_for(queue, job.loop.numel), kernel, IndexLoop(job, job.loop, queue.gpu.fault()),
         job.mode == IndexMode::read);
}

// Atomic adds would sum in another order on each run, and training would not repeat. So one thread adds all the slices
// that go to one place, in the order in which the CPU does. Among a few thousand, such as the tokens of an Embedding's
// batch, a warp finds them by looking at all. More are first sorted by where they go.

/// Sorts after every real offset, however many of its bits count.
constexpr std::uint64_t nowhere = ~std::uint64_t{0};

__global__ void list_slices_kernel(const __grid_constant__ IndexLoop starts, Pairs slices) {
  for (std::int64_t i = first_item(); i < starts.loop.numel; i += item_step()) {
    const Offsets at = starts.locate(i);
    slices.keys[i] = at.is_valid ? static_cast<std::uint64_t>(at.indexed) : nowhere;
    slices.values[i] = at.dense;
  }
}

template <class Stored>
__device__ __forceinline__ Stored plus(Stored a, Stored b) {
  return convert<Stored>(convert<ComputeType<Stored>>(a) + convert<ComputeType<Stored>>(b));
}

/// A warp takes 32 elements of a slice, and gives up unless that slice is the first to go to its place.
template <class Stored>
__global__ void add_unsorted_kernel(const __grid_constant__ StridedLoop<2> within, Pairs slices, std::int64_t count,
                                    Divisor warps_each) {
  const unsigned lane = threadIdx.x % warp_threads;
  for (std::int64_t warp = first_item() / warp_threads; warp < count * warps_each.value;
       warp += item_step() / warp_threads) {
    const std::int64_t own = warps_each.quotient_of(warp),
                       element = (warp - own * warps_each.value) * warp_threads + lane;
    const std::uint64_t start = slices.keys[own];
    if (start == nowhere) continue;
    const bool is_inside = element < within.numel;
    const auto place = within.locate(is_inside ? element : 0);
    const Stored* dense = static_cast<const Stored*>(within.operands[0].data) + place.offsets[0];
    Stored* target = static_cast<Stored*>(within.operands[1].data) + start + place.offsets[1];
    Stored total = {};
    bool is_first = false;
    for (std::int64_t first = 0; first < count; first += warp_threads) {
      unsigned alike = __ballot_sync(~0U, first + lane < count && slices.keys[first + lane] == start);
      if (alike != 0 && !is_first) {
        if (first + __ffs(static_cast<int>(alike)) - 1 < own) break;
        is_first = true;
        if (is_inside) total = *target;
      }
      for (; alike != 0; alike &= alike - 1)
        total = plus(total, dense[slices.values[first + __ffs(static_cast<int>(alike)) - 1]]);
    }
    if (is_first && is_inside) *target = total;
  }
}

template <class Stored>
__global__ void add_sorted_kernel(const __grid_constant__ StridedLoop<2> within, Pairs slices, std::int64_t count,
                                  Divisor size) {
  for (std::int64_t item = first_item(); item < count * within.numel; item += item_step()) {
    const std::int64_t first = size.quotient_of(item);
    const std::uint64_t start = slices.keys[first];
    if (start == nowhere || (first > 0 && slices.keys[first - 1] == start)) continue;
    const auto place = within.locate(item - first * within.numel);
    const Stored* dense = static_cast<const Stored*>(within.operands[0].data) + place.offsets[0];
    Stored* target = static_cast<Stored*>(within.operands[1].data) + start + place.offsets[1];
    Stored total = *target;
    for (std::int64_t i = first; i < count && slices.keys[i] == start; ++i)
      total = plus(total, dense[slices.values[i]]);
    *target = total;
  }
}

/// The axes of `loop` that lie within a slice, or else the others. No position changes within a slice.
Loop axes_of(Loop loop, bool within_slice) {
  loop.numel = 1;
  for (int axis = 0; axis < loop.rank; ++axis) {
    bool is_within = loop.operands[1].strides[axis] != 0;
    for (int i = 2; i < loop.count; ++i) is_within = is_within && loop.operands[i].strides[axis] == 0;
    if (is_within != within_slice) loop.shape[axis] = 1;
    loop.numel *= loop.shape[axis];
  }
  loop.simplify();
  return loop;
}

void add(const Queue& queue, const Indexed& job) {
  const Loop starts = axes_of(job.loop, false), within = axes_of(job.loop, true);
  std::int64_t extent = 1;
  for (int axis = 0; axis < starts.rank; ++axis) extent += (starts.shape[axis] - 1) * starts.operands[1].strides[axis];
  for (int i = 0; i < starts.count - 2; ++i) extent += (job.axes[i].size - 1) * job.axes[i].stride;

  PairSorter sorter(queue, starts.numel);
  launch(job.op, queue, grid_for(queue, starts.numel), list_slices_kernel, IndexLoop(job, starts, queue.gpu.fault()),
         sorter.pairs());
  const bool sorts = starts.numel > 3072;
  if (sorts) sorter.sort(job.op, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(extent))));
  const auto kernel = with_type(job.loop.operands[0].dtype, [&](auto type) {
    using T = std::conditional_t<HalfPrecision<decltype(type)>, float, decltype(type)>;  // `core` has widened those.
    return sorts ? &add_sorted_kernel<T> : &add_unsorted_kernel<T>;
  });
  const Divisor each(sorts ? within.numel : ceil_div(within.numel, warp_threads));
  launch(job.op, queue, grid_for(queue, starts.numel * each.value * (sorts ? 1 : warp_threads)), kernel,
         StridedLoop<2>(within), sorter.pairs(), starts.numel, each);
}

__global__ void bounds_kernel(const __grid_constant__ Bounds job, Fault* fault) {
  for (std::int64_t i = first_item(); i < job.numel; i += item_step()) {
    const auto value = load_as<std::int64_t>(job.values.data, job.dtype, i);
    const bool is_good = job.dtype == DType::f64 ? job.admits(job.values.as<const double>()[i]) : job.admits(value);
    if (!is_good) report_fault(fault, job.op, value, job.size(), job.message, job.note);
  }
}

}  // namespace

void run(const Bounds& job) {
  const Queue queue(job.device);
  launch(job.op, queue, grid_for(queue, job.numel), bounds_kernel, job, queue.gpu.fault());
}

void run(const Indexed& job) {
  const Queue queue(job.loop.device);
  job.mode == IndexMode::add ? add(queue, job) : move(queue, job);
}

}  // namespace sheaf::detail::cu
