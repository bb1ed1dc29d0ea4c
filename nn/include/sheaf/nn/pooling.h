#pragma once

// The ops of the same names, as modules.

#include "sheaf/nn/module.h"
#include "sheaf/ops/images.h"

namespace sheaf::nn {

struct MaxPool1d : Module {
  explicit MaxPool1d(const Sizes& kernel, const MaxPoolOptions& chosen = {}) : kernel_size(kernel), options(chosen) {}
  MaxPool1d(const Sizes& kernel, detail::Integer auto stride, const Sizes& padding = 0)
      : MaxPool1d(kernel, {.stride = stride, .padding = padding}) {}
  Tensor operator()(const Tensor& x) const { return max_pool1d(x, kernel_size, options); }

  Sizes kernel_size;
  MaxPoolOptions options;
};

struct MaxPool2d : Module {
  explicit MaxPool2d(const Sizes& kernel, const MaxPoolOptions& chosen = {}) : kernel_size(kernel), options(chosen) {}
  MaxPool2d(const Sizes& kernel, detail::Integer auto stride, const Sizes& padding = 0)
      : MaxPool2d(kernel, {.stride = stride, .padding = padding}) {}
  Tensor operator()(const Tensor& x) const { return max_pool2d(x, kernel_size, options); }

  Sizes kernel_size;
  MaxPoolOptions options;
};

struct AvgPool1d : Module {
  explicit AvgPool1d(const Sizes& kernel, const AvgPoolOptions& chosen = {}) : kernel_size(kernel), options(chosen) {}
  AvgPool1d(const Sizes& kernel, detail::Integer auto stride, const Sizes& padding = 0)
      : AvgPool1d(kernel, {.stride = stride, .padding = padding}) {}
  Tensor operator()(const Tensor& x) const { return avg_pool1d(x, kernel_size, options); }

  Sizes kernel_size;
  AvgPoolOptions options;
};

struct AvgPool2d : Module {
  explicit AvgPool2d(const Sizes& kernel, const AvgPoolOptions& chosen = {}) : kernel_size(kernel), options(chosen) {}
  AvgPool2d(const Sizes& kernel, detail::Integer auto stride, const Sizes& padding = 0)
      : AvgPool2d(kernel, {.stride = stride, .padding = padding}) {}
  Tensor operator()(const Tensor& x) const { return avg_pool2d(x, kernel_size, options); }

  Sizes kernel_size;
  AvgPoolOptions options;
};

struct AdaptiveMaxPool1d : Module {
  explicit AdaptiveMaxPool1d(const Sizes& size) : output_size(size) {}
  Tensor operator()(const Tensor& x) const { return adaptive_max_pool1d(x, output_size); }

  Sizes output_size;
};

struct AdaptiveMaxPool2d : Module {
  explicit AdaptiveMaxPool2d(const Sizes& size) : output_size(size) {}
  Tensor operator()(const Tensor& x) const { return adaptive_max_pool2d(x, output_size); }

  Sizes output_size;
};

struct AdaptiveAvgPool1d : Module {
  explicit AdaptiveAvgPool1d(const Sizes& size) : output_size(size) {}
  Tensor operator()(const Tensor& x) const { return adaptive_avg_pool1d(x, output_size); }

  Sizes output_size;
};

struct AdaptiveAvgPool2d : Module {
  explicit AdaptiveAvgPool2d(const Sizes& size) : output_size(size) {}
  Tensor operator()(const Tensor& x) const { return adaptive_avg_pool2d(x, output_size); }

  Sizes output_size;
};

}  // namespace sheaf::nn
