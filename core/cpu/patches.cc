// Patches, a plane at a time.

#include <algorithm>

#include "core/cpu/tap.h"
#include "core/cpu/threads.h"
#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {
namespace {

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

}  // namespace

void run(const Patches& job) {
  const std::int64_t planes = job.images * job.channels;
  parallel_for(planes, job.patch_elements() / planes, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      (job.dtype == DType::f64 ? move_patches<double> : move_patches<float>)(job, i % job.images, i / job.images);
  });
}

}  // namespace sheaf::detail::cpu
