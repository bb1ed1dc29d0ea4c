#pragma once

// Jobs that slide a window over images. A sequence is an image of one row.

#include <array>

#include "core/jobs/range.h"
#include "core/kernels/convert.h"
#include "core/kernels/divisor.h"

namespace sheaf::detail {

/// The places of a window along one axis. With a `kernel` of 0 they are adaptive: they share the axis out evenly.
struct Windows {
  /// The positions that one covers, less the padding, and how many it covers with that.
  struct Span {
    std::int64_t first, end, padded;
  };

  SHEAF_INLINE std::int64_t extent() const { return (kernel - 1) * dilation + 1; }

  SHEAF_INLINE Span span(std::int64_t window) const {
    if (kernel == 0) {
      const std::int64_t first = count.quotient_of(window * size.value),
                         end = count.quotient_of((window + 1) * size.value + count.value - 1);
      return {first, end, end - first};
    }
    const std::int64_t start = window * stride.value - padding, stop = start + extent(), limit = size.value + padding;
    Span inside = {start, stop < size.value ? stop : size.value, (stop < limit ? stop : limit) - start};
    if (start < 0)
      inside.first = dilation - 1 - static_cast<std::uint32_t>(-start - 1) % static_cast<std::uint32_t>(dilation);
    return inside;
  }

  /// The windows that reach over a position.
  SHEAF_INLINE Span over(std::int64_t position) const {
    if (kernel == 0)
      return {size.quotient_of(position * count.value), size.quotient_of((position + 1) * count.value + size.value - 1),
              0};
    const std::int64_t before = position + padding - extent(), end = stride.quotient_of(position + padding) + 1;
    return {before < 0 ? 0 : stride.quotient_of(before) + 1, end < count.value ? end : count.value, 0};
  }

  std::array<std::int64_t, 6> settings() const {
    return {size.value, count.value, stride.value, kernel, padding, dilation};
  }

  /// The length of the axis, and the number of windows.
  Divisor size, count, stride;
  /// The padding is that before the first position.
  std::int64_t kernel, padding, dilation;
};

/// Copies each window of contiguous [images, channels, rows, columns] into contiguous patches: [channels, the kernel's
/// rows and columns, images, the rows and columns of windows]. Padding gives zeros. On the CPU the type is f32 or f64.
struct Patches {
  const char* name() const { return is_adjoint ? "sum_patches" : "patches"; }

  void list(auto& range) const {
    const Use written = accumulate ? Use::update : Use::write;
    range(is_adjoint ? written : Use::read, image, dtype, images * channels * rows.size.value * columns.size.value);
    range(is_adjoint ? Use::read : Use::write, patches, dtype, patch_elements());
  }

  SHEAF_INLINE std::int64_t patch_elements() const {
    return channels * rows.kernel * columns.kernel * images * rows.count.value * columns.count.value;
  }

  Device device;
  DType dtype;
  Address image, patches;
  std::int64_t images, channels;
  Windows rows, columns;
  /// Goes the other way, and sums what overlaps: onto zeros or, with `accumulate`, onto what the image holds.
  bool is_adjoint = false, accumulate = false;
};

/// A convolution relates three contiguous tensors. Each is linear in the other two: the output is the convolution
/// itself, and the input and the weight are its gradients. This job works out one of them, on a CPU that
/// `can_convolve`.
struct Convolution {
  enum Part : std::uint8_t { input, weight, output };

  const char* name() const {
    return wanted == output ? "conv" : (wanted == input ? "conv_input_grad" : "conv_weight_grad");
  }

  void list(auto& range) const {
    for (const Part part : {input, weight, output})
      range(part == wanted ? Use::write : Use::read, parts[part], dtype, shape_of(part).numel());
    range(Use::read, bias, dtype, out_channels);
  }

  Shape shape_of(Part part) const {
    if (part == weight) return {out_channels, in_channels / groups, rows.kernel, columns.kernel};
    if (part == input) return {images, in_channels, rows.size.value, columns.size.value};
    return {images, out_channels, rows.count.value, columns.count.value};
  }

  Device device;
  DType dtype;
  Part wanted;
  std::int64_t images, groups, in_channels, out_channels;
  Windows rows, columns;
  /// The bias is absent, or is added to the output.
  Address parts[3] = {}, bias = {};
};

/// Takes the largest or the mean of each window of contiguous [planes, rows, columns]. On the CPU the type is f32 or
/// f64.
struct Pooling {
  const char* name() const {
    return is_max ? (is_adjoint ? "max_pool_grad" : "max_pool") : (is_adjoint ? "avg_pool_grad" : "avg_pool");
  }

  void list(auto& range) const {
    const std::int64_t windows = planes * rows.count.value * columns.count.value;
    const Use forward = is_adjoint ? Use::read : Use::write;
    range(is_adjoint ? Use::write : Use::read, image, dtype, planes * rows.size.value * columns.size.value);
    range(forward, pooled, dtype, windows);
    range(positions.data != nullptr ? forward : Use::read, positions, DType::i32, windows);
  }

  /// What a window's sum is divided by.
  SHEAF_INLINE std::int64_t divisor_of(const Windows::Span& down, const Windows::Span& across) const {
    if (divisor != 0) return divisor;
    return counts_padding ? down.padded * across.padded : (down.end - down.first) * (across.end - across.first);
  }

  Device device;
  DType dtype;
  bool is_max;
  std::int64_t planes;
  Windows rows, columns;
  /// For a mean. A `divisor` of 0 is none.
  bool counts_padding = false;
  std::int64_t divisor = 0;
  /// Makes the image's gradient from the pooled one.
  bool is_adjoint = false;
  /// Where in its plane each maximum lies. Only the adjoint needs them.
  Address image = {}, pooled = {}, positions = {};
};

}  // namespace sheaf::detail
