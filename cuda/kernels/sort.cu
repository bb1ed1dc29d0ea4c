// argsort: one stable sort of all elements by value and, if there are several rows, a second one by row.

#include <bit>

#include "core/jobs/backend.h"
#include "core/kernels/divisor.h"
#include "core/kernels/order.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/radix_sort.h"

namespace sheaf::detail::cu {
namespace {

template <class T>
__global__ void key_by_value_kernel(Pairs pairs, const void* values, std::int64_t count, bool descending) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::uint64_t key = ordered_bits(static_cast<const T*>(values)[i]);
    pairs.keys[i] = descending ? ~key : key;
    pairs.values[i] = i;
  }
}

__global__ void key_by_row_kernel(Pairs pairs, std::int64_t count, Divisor length) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    pairs.keys[i] = static_cast<std::uint64_t>(length.quotient_of(pairs.values[i]));
  }
}

__global__ void position_in_row_kernel(const __grid_constant__ Sort job, Pairs pairs, Divisor keep) {
  for (std::int64_t i = first_item(); i < job.rows * job.keep; i += item_step()) {
    const std::int64_t row = keep.quotient_of(i), start = row * job.length;
    job.positions.as<std::int64_t>()[i] = pairs.values[start + i - row * job.keep] - start;
  }
}

}  // namespace

void run(const Sort& job) {
  constexpr const char* op = "argsort";
  const Queue queue(job.device);
  const std::int64_t count = job.rows * job.length;
  const Grid grid = grid_for(queue, count);
  PairSorter sorter(queue, count);
  const auto key_by_value =
      with_compute_type(job.dtype, [](auto type) { return &key_by_value_kernel<decltype(type)>; });
  launch(op, queue, grid, key_by_value, sorter.pairs(), job.keys.as<const void>(), count, job.descending);
  sorter.sort(op, static_cast<int>(8 * element_size(job.dtype)));
  if (job.rows > 1) {
    launch(op, queue, grid, key_by_row_kernel, sorter.pairs(), count, Divisor(job.length));
    sorter.sort(op, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(job.rows - 1))));
  }
  launch(op, queue, grid_for(queue, job.rows * job.keep), position_in_row_kernel, job, sorter.pairs(),
         Divisor(job.keep));
}

}  // namespace sheaf::detail::cu
