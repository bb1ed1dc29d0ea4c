// Patches and pooling, a plane at a time.

#include <algorithm>

#include "core/cpu/scratch.h"
#include "core/cpu/threads.h"
#include "core/jobs/backend.h"
#include "core/jobs/pooling.h"

namespace sheaf::detail::cpu {
namespace {

/// The windows for which tap number `tap` of the kernel is no padding, and where it falls in window 0.
struct Tap {
  Tap(const Windows& axis, std::int64_t tap) : offset(tap * axis.dilation - axis.padding) {
    const auto reaching = [&](std::int64_t position) {
      return position <= offset ? 0 : std::min(axis.stride.quotient_of(position - offset - 1) + 1, axis.count.value);
    };
    first = reaching(0), end = reaching(axis.size.value);
  }

  std::int64_t offset, first, end;
};

template <class T>
void move_patches(const Patches& job, std::int64_t image, std::int64_t channel) {
  const Windows &rows = job.rows, &columns = job.columns;
  const std::int64_t width = columns.size.value, windows = rows.count.value * columns.count.value,
                     step = columns.stride.value;
  T* plane = job.image.as<T>() + (image * job.channels + channel) * rows.size.value * width;
  if (job.is_adjoint && !job.accumulate) std::fill_n(plane, rows.size.value * width, T(0));
  for (std::int64_t row = 0; row < rows.kernel; ++row) {
    for (std::int64_t column = 0; column < columns.kernel; ++column) {
      const Tap down(rows, row), across(columns, column);
      T* patch = job.patches.as<T>() +
                 (((channel * rows.kernel + row) * columns.kernel + column) * job.images + image) * windows;
      const std::int64_t count = across.end - across.first;
      if (!job.is_adjoint && (down.end - down.first) * count < windows) std::fill_n(patch, windows, T(0));
      for (std::int64_t y = down.first; count > 0 && y < down.end; ++y) {
        T* __restrict__ pixels =
            plane + (y * rows.stride.value + down.offset) * width + across.first * step + across.offset;
        T* __restrict__ line = patch + y * columns.count.value + across.first;
        if (job.is_adjoint) {
          for (std::int64_t x = 0; x < count; ++x) pixels[x * step] += line[x];
        } else {
          for (std::int64_t x = 0; x < count; ++x) line[x] = pixels[x * step];
        }
      }
    }
  }
}

/// Calls `visit(down, across, window)` for each window of a plane.
void for_each_window(const Pooling& job, const Windows::Span* spans, std::int64_t plane, const auto& visit) {
  std::int64_t window = plane * job.rows.count.value * job.columns.count.value;
  for (std::int64_t y = 0; y < job.rows.count.value; ++y) {
    const Windows::Span down = job.rows.span(y);
    for (std::int64_t x = 0; x < job.columns.count.value; ++x) visit(down, spans[x], window++);
  }
}

/// Where no positions are wanted, a row of windows takes one tap after another, with nothing to wait for.
template <class T>
void pool_largest_by_taps(const Pooling& job, const T* pixels, T* out) {
  const std::int64_t count = job.columns.count.value, step = job.columns.stride.value;
  std::fill_n(out, job.rows.count.value * count, T(-INFINITY));
  for (std::int64_t row = 0; row < job.rows.kernel; ++row) {
    for (std::int64_t column = 0; column < job.columns.kernel; ++column) {
      const Tap down(job.rows, row), across(job.columns, column);
      for (std::int64_t y = down.first; y < down.end; ++y) {
        const T* __restrict__ line = pixels + (y * job.rows.stride.value + down.offset) * job.columns.size.value;
        T* __restrict__ largest = out + y * count;
        for (std::int64_t x = across.first; x < across.end; ++x) {
          const T value = line[x * step + across.offset];
          largest[x] = ((value > largest[x]) | (value != value)) ? value : largest[x];
        }
      }
    }
  }
}

template <class T>
void pool_plane(const Pooling& job, const Windows::Span* spans, std::int64_t plane) {
  const std::int64_t width = job.columns.size.value, area = job.rows.size.value * width,
                     windows = job.rows.count.value * job.columns.count.value;
  T* pixels = job.image.as<T>() + plane * area;
  if (!job.is_adjoint) {
    if (!job.is_max)
      return for_each_window(job, spans, plane, [&](const auto&... at) { pool_mean(job, pixels, at...); });
    // A kernel that is larger than the image has taps that meet nothing.
    if (job.positions.data == nullptr && job.columns.kernel > 0 && job.columns.count.value >= 8 &&
        job.rows.kernel * job.columns.kernel <= area)
      return pool_largest_by_taps(job, pixels, job.pooled.as<T>() + plane * windows);
    if (area > 64 * windows)
      return for_each_window(job, spans, plane, [&](const auto&... at) { pool_largest<true>(job, pixels, at...); });
    return for_each_window(job, spans, plane, [&](const auto&... at) { pool_largest(job, pixels, at...); });
  }
  std::fill_n(pixels, area, T(0));
  const T* grads = job.pooled.as<const T>();
  if (job.is_max) {
    for (std::int64_t i = plane * windows; i < (plane + 1) * windows; ++i)
      pixels[job.positions.as<const int>()[i]] += grads[i];
    return;
  }
  for_each_window(job, spans, plane, [&](const Windows::Span& down, const Windows::Span& across, std::int64_t window) {
    const T share = grads[window] / static_cast<T>(job.divisor_of(down, across));
    for (std::int64_t y = down.first; y < down.end; ++y) {
      for (std::int64_t x = across.first; x < across.end; ++x) pixels[y * width + x] += share;
    }
  });
}

}  // namespace

void run(const Patches& job) {
  const std::int64_t planes = job.images * job.channels;
  parallel_for(planes, job.patch_elements() / planes, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      (job.dtype == DType::f64 ? move_patches<double> : move_patches<float>)(job, i % job.images, i / job.images);
  });
}

void run(const Pooling& job) {
  const Scratch<Windows::Span> spans(job.columns.count.value);
  for (std::int64_t x = 0; x < job.columns.count.value; ++x) spans.data[x] = job.columns.span(x);
  parallel_for(job.planes, 4 * job.rows.size.value * job.columns.size.value, [&](std::int64_t begin, std::int64_t end) {
    const Pooling own = job;  // The stores cannot alias this.
    for (std::int64_t plane = begin; plane < end; ++plane)
      own.dtype == DType::f64 ? pool_plane<double>(own, spans.data, plane) : pool_plane<float>(own, spans.data, plane);
  });
}

}  // namespace sheaf::detail::cpu
