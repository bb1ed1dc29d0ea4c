#pragma once

// The ops of the same names, as modules.

#include "sheaf/nn/module.h"
#include "sheaf/ops/images.h"

namespace sheaf::detail {

template <class Options, Tensor (*Op)(const Tensor&, const WindowSizes&, const Options&)>
struct SlidingPool : nn::Module {
  explicit SlidingPool(const WindowSizes& kernel, const Options& chosen = {}) : kernel_size(kernel), options(chosen) {}
  SlidingPool(const WindowSizes& kernel, Integer auto stride, const WindowSizes& padding = 0)
      : SlidingPool(kernel, {.stride = stride, .padding = padding}) {}
  Tensor operator()(const Tensor& x) const { return Op(x, kernel_size, options); }

  WindowSizes kernel_size;
  Options options;
};

template <Tensor (*Op)(const Tensor&, const WindowSizes&)>
struct AdaptivePool : nn::Module {
  explicit AdaptivePool(const WindowSizes& size) : output_size(size) {}
  Tensor operator()(const Tensor& x) const { return Op(x, output_size); }

  WindowSizes output_size;
};

}  // namespace sheaf::detail

namespace sheaf::nn {

/// Each takes the kernel's size, and then its op's options, or a stride and a padding.
using MaxPool1d = detail::SlidingPool<MaxPoolOptions, max_pool1d>;
using MaxPool2d = detail::SlidingPool<MaxPoolOptions, max_pool2d>;
using AvgPool1d = detail::SlidingPool<AvgPoolOptions, avg_pool1d>;
using AvgPool2d = detail::SlidingPool<AvgPoolOptions, avg_pool2d>;

/// Each takes the output's size.
using AdaptiveMaxPool1d = detail::AdaptivePool<adaptive_max_pool1d>;
using AdaptiveMaxPool2d = detail::AdaptivePool<adaptive_max_pool2d>;
using AdaptiveAvgPool1d = detail::AdaptivePool<adaptive_avg_pool1d>;
using AdaptiveAvgPool2d = detail::AdaptivePool<adaptive_avg_pool2d>;

}  // namespace sheaf::nn
