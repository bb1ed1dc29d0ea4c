#pragma once

// What convolutions and pools share. Both see a sequence as an image of one row.

#include <array>

#include "core/jobs/kinds/windows.h"
#include "core/tensor/impl.h"
#include "sheaf/ops/images.h"

namespace sheaf::detail {

/// For rows and columns.
using Pair = std::array<std::int64_t, 2>;

/// The checks and shapes of a call over `axes` axes.
struct ImageCall {
  /// An option for both axes, each checked to be `least` or more. A sequence's only row gets `least`.
  Pair pair_of(const char* option, const WindowSizes& given, std::int64_t least) const;
  /// `x` as [batch, channels, rows, columns].
  Tensor as_images(const Tensor& x) const;
  /// Undoes that for a result.
  Tensor like_input(const Tensor& images, const Tensor& x) const;
  /// The windows that fit an axis of `x`, with `padding` at its start and `padding + extra` at its end.
  Windows slide(const Tensor& x, std::int64_t size, std::int64_t kernel, std::int64_t stride, std::int64_t padding,
                std::int64_t dilation, std::int64_t extra = 0) const;

  const char* op;
  int axes;
};

}  // namespace sheaf::detail
