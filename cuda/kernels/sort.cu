// argsort: one stable sort of all elements by value and, if there are several rows, a second one by row.

#include <bit>

#include "core/jobs/backend.h"
#include "core/kernels/convert.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/radix_sort.h"

namespace sheaf::detail::cu {
namespace {

/// An unsigned number, as wide as `T`, that sorts as `x` does.
template <class T>
__device__ std::uint64_t ordered_bits(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  const Bits bits = x == 0 ? 0 : bits_as<Bits>(x);  // -0 ties with 0.
  return std::floating_point<T> && (bits & sign) != 0 ? static_cast<Bits>(~bits) : bits ^ sign;
}

template <class T>
__global__ void key_by_value_kernel(Pairs pairs, const void* values, std::int64_t count, bool descending) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::uint64_t key = ordered_bits(static_cast<const T*>(values)[i]);
    pairs.keys[i] = descending ? ~key : key;
    pairs.values[i] = i;
  }
}

__global__ void key_by_row_kernel(Pairs pairs, std::int64_t count, std::int64_t length) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    pairs.keys[i] = static_cast<std::uint64_t>(pairs.values[i] / length);
  }
}

__global__ void position_in_row_kernel(std::int64_t* positions, Pairs pairs, std::int64_t count, std::int64_t length) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) positions[i] = pairs.values[i] % length;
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
    launch(op, queue, grid, key_by_row_kernel, sorter.pairs(), count, job.length);
    sorter.sort(op, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(job.rows - 1))));
  }
  launch(op, queue, grid, position_in_row_kernel, job.positions.as<std::int64_t>(), sorter.pairs(), count, job.length);
}

}  // namespace sheaf::detail::cu
