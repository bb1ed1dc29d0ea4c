// Reads, writes and sums at positions that tensors give.

#include <bit>

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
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

// Atomic adds would sum in another order on each run, and training would not repeat. So we sort the slices by where
// they go, and one thread adds all that go to one place, in the order in which the CPU does.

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
__global__ void add_slices_kernel(const __grid_constant__ StridedLoop<2> within, Pairs slices, std::int64_t count) {
  using T = ComputeType<Stored>;
  for (std::int64_t item = first_item(); item < count * within.numel; item += item_step()) {
    const std::int64_t first = item / within.numel;
    const std::uint64_t start = slices.keys[first];
    if (start == nowhere || (first > 0 && slices.keys[first - 1] == start)) continue;
    const auto place = within.locate(item - first * within.numel);
    const Stored* dense = static_cast<const Stored*>(within.operands[0].data) + place.offsets[0];
    Stored* target = static_cast<Stored*>(within.operands[1].data) + start + place.offsets[1];
    Stored total = *target;
    for (std::int64_t i = first; i < count && slices.keys[i] == start; ++i) {
      total = convert<Stored>(scalar_math::Add::value(convert<T>(total), convert<T>(dense[slices.values[i]])));
    }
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
  sorter.sort(job.op, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(extent))));
  const auto kernel = with_type(job.loop.operands[0].dtype, [](auto type) {
    using T = decltype(type);
    return &add_slices_kernel<std::conditional_t<HalfPrecision<T>, float, T>>;  // `core` has widened those.
  });
  launch(job.op, queue, grid_for(queue, job.loop.numel), kernel, StridedLoop<2>(within), sorter.pairs(), starts.numel);
}

__global__ void bounds_kernel(const __grid_constant__ Bounds job, Fault* fault) {
  for (std::int64_t i = first_item(); i < job.numel; i += item_step()) {
    const auto value = load_as<std::int64_t>(job.values.data, job.dtype, i);
    if (value < job.first || value > job.last) report_fault(fault, job.op, value, job.size(), job.message, job.note);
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
