#pragma once

// Ops over the last one or two axes of [batch, channels, ...]. The batch axis may be left out.

#include <string>
#include <vector>

#include "sheaf/tensor.h"

namespace sheaf {

/// One size for all axes of an image, or one for each: `3`, or `{3, 5}` for rows and columns.
class WindowSizes : public Dims {
 public:
  using Dims::Dims;
};

/// Sizes to add at both ends, or "valid" for none, or "same" for what keeps the input's size.
class ConvPadding : public WindowSizes {
 public:
  using WindowSizes::WindowSizes;
  ConvPadding(const WindowSizes& sizes) : WindowSizes(sizes) {}
  ConvPadding(const char* name);

  bool is_same() const { return is_same_; }

 private:
  bool is_same_ = false;
};

struct ConvOptions {
  WindowSizes stride = 1;
  ConvPadding padding = 0;
  WindowSizes dilation = 1;
  std::int64_t groups = 1;
};

/// `weight` is [out channels, in channels / groups, ...], and the optional `bias` [out channels].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

struct ConvTransposeOptions {
  WindowSizes stride = 1;
  WindowSizes padding = 0;
  /// Added at the end, to choose among the sizes that a strided convolution would take to the input's.
  WindowSizes output_padding = 0;
  std::int64_t groups = 1;
  WindowSizes dilation = 1;
};

/// The gradient of a convolution by its input. `weight` is [in channels, out channels / groups, ...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

struct MaxPoolOptions {
  /// By default the kernel's size.
  WindowSizes stride = {};
  WindowSizes padding = 0;
  WindowSizes dilation = 1;
  /// Keeps a last window that reaches past the end.
  bool ceil_mode = false;
};

/// NaN wins. The first of the largest gets the gradient.
Tensor max_pool1d(const Tensor& x, const WindowSizes& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const WindowSizes& kernel_size, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  /// By default the kernel's size.
  WindowSizes stride = {};
  WindowSizes padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
};

Tensor avg_pool1d(const Tensor& x, const WindowSizes& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const WindowSizes& kernel_size, const AvgPoolOptions& options = {});

/// These choose the windows that give `output_size`.
Tensor adaptive_max_pool1d(const Tensor& x, const WindowSizes& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const WindowSizes& output_size);
Tensor adaptive_avg_pool1d(const Tensor& x, const WindowSizes& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const WindowSizes& output_size);

struct PaddingOptions {
  /// "constant", "reflect", "replicate" or "circular".
  std::string mode = "constant";
  Scalar value = 0;
};

/// `amounts` has what to add before and after each axis, starting from the last: {left, right, top, bottom}. A negative
/// amount cuts. `x` may have any shape and type.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PaddingOptions& options = {});
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, std::same_as<const char*> auto mode,
           Scalar value = 0) {
  return pad(x, amounts, PaddingOptions{mode, value});
}

// These do not compile, and the compiler shows the line.
void conv1d(const Tensor&, const Tensor&, const Tensor&, detail::Integer auto,
            auto...) = delete;  // Write {.stride = 2}.
void conv2d(const Tensor&, const Tensor&, const Tensor&, detail::Integer auto,
            auto...) = delete;                                                               // Write {.stride = 2}.
void max_pool1d(const Tensor&, const WindowSizes&, detail::Integer auto, auto...) = delete;  // Write {.stride = 2}.
void max_pool2d(const Tensor&, const WindowSizes&, detail::Integer auto, auto...) = delete;  // Write {.stride = 2}.
void avg_pool1d(const Tensor&, const WindowSizes&, detail::Integer auto, auto...) = delete;  // Write {.stride = 2}.
void avg_pool2d(const Tensor&, const WindowSizes&, detail::Integer auto, auto...) = delete;  // Write {.stride = 2}.

}  // namespace sheaf
