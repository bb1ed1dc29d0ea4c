// Patches and pooling: a thread for each element that is written. The adjoints gather, and so need no atomics and give
// the same sums on every run.

#include "core/jobs/backend.h"
#include "cuda/kernels/launch.cuh"
#include "sheaf/error.h"

namespace sheaf::detail::cu {
namespace {

/// Takes the last coordinate off a row-major position.
__device__ __forceinline__ std::int64_t take_last(std::int64_t& position, const Divisor& size) {
  const std::int64_t outer = size.quotient_of(position), last = position - outer * size.value;
  position = outer;
  return last;
}

struct PatchSizes {
  Divisor images, channels, kernel_rows, kernel_columns;
};

/// `Bits` is as wide as an element.
template <class Bits>
__global__ void patches_kernel(const __grid_constant__ Patches job, const __grid_constant__ PatchSizes sizes) {
  const Windows &rows = job.rows, &columns = job.columns;
#pragma unroll 1
  for (std::int64_t i = first_item(), end = job.patch_elements(); i < end; i += item_step()) {
    std::int64_t rest = i;
    const std::int64_t across = take_last(rest, columns.count), down = take_last(rest, rows.count),
                       image = take_last(rest, sizes.images);
    const std::int64_t x = across * columns.stride.value - columns.padding +
                           take_last(rest, sizes.kernel_columns) * columns.dilation,
                       y = down * rows.stride.value - rows.padding + take_last(rest, sizes.kernel_rows) * rows.dilation;
    const bool is_inside = x >= 0 && x < columns.size.value && y >= 0 && y < rows.size.value;
    const std::int64_t at = ((image * job.channels + rest) * rows.size.value + y) * columns.size.value + x;
    job.patches.as<Bits>()[i] = is_inside ? job.image.as<const Bits>()[at] : Bits(0);
  }
}

/// The window whose tap number `tap` falls on a position, or -1.
__device__ __forceinline__ std::int64_t window_at(const Windows& axis, std::int64_t position, std::int64_t tap) {
  const std::int64_t start = position + axis.padding - tap * axis.dilation;
  if (start < 0) return -1;
  const std::int64_t window = axis.stride.quotient_of(start);
  return window * axis.stride.value == start && window < axis.count.value ? window : -1;
}

template <class Stored>
__global__ void sum_patches_kernel(const __grid_constant__ Patches job, const __grid_constant__ PatchSizes sizes) {
  using T = ComputeType<Stored>;
  const Windows &rows = job.rows, &columns = job.columns;
  const std::int64_t end = job.images * job.channels * rows.size.value * columns.size.value;
#pragma unroll 1
  for (std::int64_t i = first_item(); i < end; i += item_step()) {
    std::int64_t image = i;
    const std::int64_t x = take_last(image, columns.size), y = take_last(image, rows.size),
                       channel = take_last(image, sizes.channels);
    T total = job.accumulate ? convert<T>(job.image.as<Stored>()[i]) : T(0);
#pragma unroll 1
    for (std::int64_t row = 0; row < rows.kernel; ++row) {
      const std::int64_t down = window_at(rows, y, row);
#pragma unroll 1
      for (std::int64_t column = 0; down >= 0 && column < columns.kernel; ++column) {
        const std::int64_t across = window_at(columns, x, column),
                           tap = (channel * rows.kernel + row) * columns.kernel + column;
        const std::int64_t at = ((tap * job.images + image) * rows.count.value + down) * columns.count.value + across;
        if (across >= 0) total += convert<T>(job.patches.as<const Stored>()[at]);
      }
    }
    job.image.as<Stored>()[i] = convert<Stored>(total);
  }
}

/// The first of the largest wins, and a NaN beats all. `window` counts over all planes.
template <class Stored>
__device__ __forceinline__ void pool_largest(const Pooling& job, const Stored* plane, const Windows::Span& down,
                                             const Windows::Span& across, std::int64_t window) {
  using T = ComputeType<Stored>;
  // A plane has fewer than 2^31 elements.
  const auto width = static_cast<int>(job.columns.size.value), left = static_cast<int>(across.first),
             right = static_cast<int>(across.end);
  int winner = static_cast<int>(down.first) * width + left;
  T largest = -INFINITY;
  for (auto y = static_cast<int>(down.first); y < down.end; y += static_cast<int>(job.rows.dilation)) {
    for (int at = y * width + left; at < y * width + right; at += static_cast<int>(job.columns.dilation)) {
      const T x = convert<T>(plane[at]);
      if (x > largest || x != x) winner = at, largest = x;
    }
  }
  job.pooled.as<Stored>()[window] = convert<Stored>(largest);
  if (job.positions.data != nullptr) job.positions.as<int>()[window] = winner;
}

/// Row by row, so that a large window's sum keeps its last terms.
template <class Stored>
__device__ __forceinline__ void pool_mean(const Pooling& job, const Stored* plane, const Windows::Span& down,
                                          const Windows::Span& across, std::int64_t window) {
  using T = ComputeType<Stored>;
  T total = 0;
  for (std::int64_t y = down.first; y < down.end; ++y) {
    T row = 0;
    for (std::int64_t x = across.first; x < across.end; ++x) row += convert<T>(plane[y * job.columns.size.value + x]);
    total += row;
  }
  job.pooled.as<Stored>()[window] = convert<Stored>(total / static_cast<T>(job.divisor_of(down, across)));
}

template <class Stored>
__global__ void pool_kernel(const __grid_constant__ Pooling job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.planes * job.rows.count.value * job.columns.count.value;
       i += item_step()) {
    std::int64_t rest = i;
    const Windows::Span across = job.columns.span(take_last(rest, job.columns.count)),
                        down = job.rows.span(take_last(rest, job.rows.count));
    const Stored* plane = job.image.as<const Stored>() + rest * job.rows.size.value * job.columns.size.value;
    job.is_max ? pool_largest(job, plane, down, across, i) : pool_mean(job, plane, down, across, i);
  }
}

template <class Stored>
__global__ void pool_grad_kernel(const __grid_constant__ Pooling job) {
  using T = ComputeType<Stored>;
  const Windows &rows = job.rows, &columns = job.columns;
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.planes * rows.size.value * columns.size.value; i += item_step()) {
    std::int64_t plane = i;
    const std::int64_t x = take_last(plane, columns.size), y = take_last(plane, rows.size);
    const Windows::Span downs = rows.over(y), acrosses = columns.over(x);
    T total = 0;
#pragma unroll 1
    for (std::int64_t down = downs.first; down < downs.end; ++down) {
#pragma unroll 1
      for (std::int64_t across = acrosses.first; across < acrosses.end; ++across) {
        const std::int64_t window = (plane * rows.count.value + down) * columns.count.value + across;
        const T grad = convert<T>(job.pooled.as<const Stored>()[window]);
        if (!job.is_max) {
          total += grad / static_cast<T>(job.divisor_of(rows.span(down), columns.span(across)));
        } else if (job.positions.as<const int>()[window] == y * columns.size.value + x) {
          total += grad;
        }
      }
    }
    job.image.as<Stored>()[i] = convert<Stored>(total);
  }
}

}  // namespace

void run(const Patches& job) {
  const Queue queue(job.device);
  const PatchSizes sizes = {Divisor(job.images), Divisor(job.channels), Divisor(job.rows.kernel),
                            Divisor(job.columns.kernel)};
  const auto kernel = with_real_type(job.dtype, [&](auto type) {
    using Stored = decltype(type);
    using Bits = std::conditional_t<HalfPrecision<Stored>, std::uint16_t, Stored>;
    return job.is_adjoint ? &sum_patches_kernel<Stored> : &patches_kernel<Bits>;
  });
  const std::int64_t pixels = job.images * job.channels * job.rows.size.value * job.columns.size.value;
  launch(job.name(), queue, grid_for(queue, job.is_adjoint ? pixels : job.patch_elements()), kernel, job, sizes);
}

void run(const Pooling& job) {
  const Queue queue(job.device);
  const auto kernel = with_real_type(job.dtype, [&](auto type) {
    return job.is_adjoint ? &pool_grad_kernel<decltype(type)> : &pool_kernel<decltype(type)>;
  });
  const std::int64_t written =
      job.is_adjoint ? job.rows.size.value * job.columns.size.value : job.rows.count.value * job.columns.count.value;
  launch(job.name(), queue, grid_for(queue, job.planes * written), kernel, job);
}

void run(const Convolution& /*job*/) { throw Error("conv: a GPU convolves by way of patches"); }

}  // namespace sheaf::detail::cu
