#pragma once

#include <string>

#include "sheaf/nn/module.h"
#include "sheaf/ops/images.h"

namespace sheaf::nn {

struct ConvLayerOptions {
  WindowSizes stride = 1;
  ConvPadding padding = 0;
  WindowSizes dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// "zeros", or one of `pad`'s other modes.
  std::string padding_mode = "zeros";
  Device device = {};
  DType dtype = DType::f32;
};

struct ConvTransposeLayerOptions {
  WindowSizes stride = 1;
  WindowSizes padding = 0;
  WindowSizes output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  WindowSizes dilation = 1;
  Device device = {};
  DType dtype = DType::f32;
};

}  // namespace sheaf::nn

namespace sheaf::detail {

/// Both parameters start uniform within ±1 / sqrt(the elements of `weight[0]`).
class Conv : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const;

  void members(nn::Members& member) override;
  std::string describe() const override;

  nn::Parameter weight, bias;

 protected:
  Conv(int axes, std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
       const nn::ConvLayerOptions& options);
  Conv(int axes, std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
       const nn::ConvTransposeLayerOptions& options);

 private:
  const char* name() const;
  void make_parameters(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size);

  int axes_;
  nn::ConvLayerOptions options_;
  /// Present if it is transposed.
  std::optional<WindowSizes> output_padding_;
};

}  // namespace sheaf::detail

namespace sheaf::nn {

// The ops of the same names, as layers: `Conv2d(3, 32, 8, {.stride = 4})`, or `Conv2d(3, 32, 8, 4)`.

struct Conv1d : detail::Conv {
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
         const ConvLayerOptions& options = {})
      : Conv(1, in_channels, out_channels, kernel_size, options) {}
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
         detail::Integer auto stride, const ConvPadding& padding = 0)
      : Conv1d(in_channels, out_channels, kernel_size, {.stride = stride, .padding = padding}) {}
};

struct Conv2d : detail::Conv {
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
         const ConvLayerOptions& options = {})
      : Conv(2, in_channels, out_channels, kernel_size, options) {}
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
         detail::Integer auto stride, const ConvPadding& padding = 0)
      : Conv2d(in_channels, out_channels, kernel_size, {.stride = stride, .padding = padding}) {}
};

struct ConvTranspose1d : detail::Conv {
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
                  const ConvTransposeLayerOptions& options = {})
      : Conv(1, in_channels, out_channels, kernel_size, options) {}
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
                  detail::Integer auto stride, const WindowSizes& padding = 0)
      : ConvTranspose1d(in_channels, out_channels, kernel_size, {.stride = stride, .padding = padding}) {}
};

struct ConvTranspose2d : detail::Conv {
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
                  const ConvTransposeLayerOptions& options = {})
      : Conv(2, in_channels, out_channels, kernel_size, options) {}
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
                  detail::Integer auto stride, const WindowSizes& padding = 0)
      : ConvTranspose2d(in_channels, out_channels, kernel_size, {.stride = stride, .padding = padding}) {}
};

}  // namespace sheaf::nn
