#include "sheaf/nn/convolution.h"

#include <cmath>

#include "core/base/axes.h"
#include "core/ops/images/windows.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

Conv::Conv(int axes, std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
           const nn::ConvLayerOptions& options)
    : axes_(axes), options_(options) {
  const std::string& mode = options.padding_mode;
  if (mode != "zeros" && mode != "reflect" && mode != "replicate" && mode != "circular")
    fail(R"({}: padding_mode must be zeros, reflect, replicate or circular, got "{}")", name(), mode);
  make_parameters(in_channels, out_channels, kernel_size);
}

Conv::Conv(int axes, std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size,
           const nn::ConvTransposeLayerOptions& options)
    : axes_(axes),
      options_{options.stride, options.padding, options.dilation, options.groups,
               options.bias,   "zeros",         options.device,   options.dtype},
      output_padding_(options.output_padding) {
  ImageCall{name(), axes}.pair_of("output_padding", options.output_padding, 0);
  make_parameters(in_channels, out_channels, kernel_size);
}

const char* Conv::name() const {
  return output_padding_ ? (axes_ == 1 ? "ConvTranspose1d" : "ConvTranspose2d") : (axes_ == 1 ? "Conv1d" : "Conv2d");
}

void Conv::make_parameters(std::int64_t in_channels, std::int64_t out_channels, const WindowSizes& kernel_size) {
  const ImageCall call = {name(), axes_};
  const Pair kernel = call.pair_of("kernel_size", kernel_size, 1);
  call.pair_of("padding", options_.padding, 0);
  call.pair_of("dilation", options_.dilation, 1);
  if (call.pair_of("stride", options_.stride, 1) != Pair{1, 1} && options_.padding.is_same())
    fail(R"({}: a padding of "same" needs a stride of 1, got {})", name(), options_.stride.list());
  const std::int64_t groups = options_.groups;
  if (groups < 1 || in_channels < 1 || out_channels < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail("{}: in_channels and out_channels must be positive multiples of groups, got {}, {} and {}", name(),
         in_channels, out_channels, groups);
  }
  const Shape channels =
      output_padding_ ? Shape{in_channels, out_channels / groups} : Shape{out_channels, in_channels / groups};
  const Shape shape = joined(channels, axes_ == 1 ? Shape{kernel[1]} : Shape(kernel));
  const double bound = 1 / std::sqrt(without_axis(shape, 0).numel());
  const auto make = [&](const Shape& sizes) {
    return nn::Parameter(nn::init::uniform_(empty(sizes, {options_.dtype, options_.device}), -bound, bound));
  };
  weight = make(shape);
  if (options_.bias) bias = make({out_channels});
}

Tensor Conv::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  const auto& [stride, padding, dilation, groups, has_bias, mode, device, dtype] = options_;
  if (output_padding_)
    return (axes_ == 1 ? conv_transpose1d : conv_transpose2d)(x, weight, bias,
                                                              {stride, padding, *output_padding_, groups, dilation});
  const auto convolve = [&](const Tensor& image, const ConvOptions& chosen) {
    return axes_ == 1 ? conv1d(image, weight, bias, chosen) : conv2d(image, weight, bias, chosen);
  };
  if (mode == "zeros") return convolve(x, {stride, padding, dilation, groups});
  const ImageCall call = {name(), axes_};
  std::vector<std::int64_t> amounts;
  for (int axis = 1; axis >= 2 - axes_; --axis) {
    const std::int64_t both = padding.is_same()
                                  ? (weight.size(axis - 2) - 1) * call.pair_of("dilation", dilation, 1)[axis]
                                  : 2 * call.pair_of("padding", padding, 0)[axis];
    amounts.insert(amounts.end(), {both / 2, both - both / 2});
  }
  return convolve(pad(x, amounts, {.mode = mode}), {stride, 0, dilation, groups});
}

void Conv::members(nn::Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string Conv::describe() const {
  const std::int64_t whole = weight.size(0), grouped = weight.size(1) * options_.groups;
  std::string text = fmt::format("{}({}, {}, {}", name(), output_padding_ ? whole : grouped,
                                 output_padding_ ? grouped : whole, axes_between(weight.shape(), 2, weight.dim()));
  const auto mention = [&](const char* option, const WindowSizes& sizes, std::int64_t usual) {
    if (sizes.list() != Shape{usual}) text += fmt::format(", {}={}", option, sizes.list());
  };
  mention("stride", options_.stride, 1);
  options_.padding.is_same() ? void(text += ", padding=same") : mention("padding", options_.padding, 0);
  mention("dilation", options_.dilation, 1);
  if (options_.groups != 1) text += fmt::format(", groups={}", options_.groups);
  return text + (bias.defined() ? ")" : ", no bias)");
}

}  // namespace sheaf::detail
