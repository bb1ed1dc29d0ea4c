// The public convolutions: their checks and their shapes.

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/images/convolve.h"
#include "core/ops/images/windows.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Checks a weight and a bias against the images, and gives the weight four axes.
Tensor checked_weight(const ImageCall& call, const Tensor& x, const Tensor& weight, const Tensor& bias,
                      std::int64_t groups, bool is_transposed) {
  const char* op = call.op;
  if (weight.dim() != call.axes + 2 || axes_between(weight.shape(), 2, weight.dim()).numel() == 0) {
    fail("{}: the weight must be [{} / groups, {}], got shape {}", op, is_transposed ? "in, out" : "out, in",
         call.axes == 2 ? "height, width" : "length", weight.shape());
  }
  if (groups < 1 || weight.size(0) % groups != 0)
    fail("{}: groups must be positive and divide the first axis of the weight {}, got {}", op, weight.shape(), groups);
  const Shape sizes = {weight.size(1), groups};
  const std::int64_t in = is_transposed ? weight.size(0) : sizes.numel(),
                     out = is_transposed ? sizes.numel() : weight.size(0);
  if (x.size(-call.axes - 1) != in) {
    fail("{}: the input of shape {} has {} channels, but the weight {} with groups of {} takes {}{}", op, x.shape(),
         x.size(-call.axes - 1), weight.shape(), groups, in,
         x.size(-1) == in ? "; permute() the channels to the front" : "");
  }
  if (bias.defined() && bias.shape() != Shape{out})
    fail("{}: the bias must be [{}], got shape {}", op, out, bias.shape());
  for (const Tensor* parameter : {&weight, &bias}) {
    if (!parameter->defined()) continue;
    require_same_device(op, impl(x), impl(*parameter));
    if (parameter->dtype() != x.dtype())
      fail("{}: the input is {} but the {} is {}; convert one with to()", op, x.dtype(),
           parameter == &bias ? "bias" : "weight", parameter->dtype());
  }
  return call.axes == 2 ? weight : unsqueeze(weight, 2);
}

Tensor plain_convolution(const ImageCall& call, const Tensor& x, const Tensor& given, const Tensor& bias,
                         const ConvOptions& options) {
  if (is_autocasting())
    return call_lowered([&](const auto&... all) { return plain_convolution(call, all..., options); }, x, given, bias);
  const Tensor images = call.as_images(x), weight = checked_weight(call, x, given, bias, options.groups, false);
  const Pair stride = call.pair_of("stride", options.stride, 1), padding = call.pair_of("padding", options.padding, 0),
             dilation = call.pair_of("dilation", options.dilation, 1);
  if (options.padding.is_same() && stride != Pair{1, 1})
    fail(R"({}: a padding of "same" needs a stride of 1, got {})", call.op, options.stride.list());
  const auto along = [&](int axis) {
    const std::int64_t kernel = weight.size(2 + axis),
                       same = options.padding.is_same() ? (kernel - 1) * dilation[axis] : 0;
    return call.slide(x, images.size(2 + axis), kernel, stride[axis], padding[axis] + same / 2, dilation[axis],
                      same % 2);
  };
  const Convolution form = {x.device(),     x.dtype(),      Convolution::output,
                            images.size(0), options.groups, images.size(1),
                            weight.size(0), along(0),       along(1)};
  return call.like_input(convolve(call.op, form, {images, weight, {}}, bias), x);
}

Tensor transposed_convolution(const ImageCall& call, const Tensor& x, const Tensor& given, const Tensor& bias,
                              const ConvTransposeOptions& options) {
  if (is_autocasting())
    return call_lowered([&](const auto&... all) { return transposed_convolution(call, all..., options); }, x, given,
                        bias);
  const Tensor images = call.as_images(x), weight = checked_weight(call, x, given, bias, options.groups, true);
  const Pair stride = call.pair_of("stride", options.stride, 1), padding = call.pair_of("padding", options.padding, 0),
             extra = call.pair_of("output_padding", options.output_padding, 0),
             dilation = call.pair_of("dilation", options.dilation, 1);
  const auto along = [&](int axis) {
    if (extra[axis] >= std::max(stride[axis], dilation[axis])) {
      fail("{}: output_padding {} must be under the stride {} or the dilation {}", call.op,
           options.output_padding.list(), options.stride.list(), options.dilation.list());
    }
    Windows windows = {{},
                       Divisor(images.size(2 + axis)),
                       Divisor(stride[axis]),
                       weight.size(2 + axis),
                       padding[axis],
                       dilation[axis]};
    const std::int64_t size =
        (windows.count.value - 1) * stride[axis] - 2 * padding[axis] + windows.extent() + extra[axis];
    if (size < 1)
      fail("{}: a padding of {} leaves nothing of an input of shape {} under the weight {}", call.op,
           options.padding.list(), x.shape(), given.shape());
    windows.size = Divisor(size);
    return windows;
  };
  const Convolution form = {x.device(),     x.dtype(),      Convolution::input,
                            images.size(0), options.groups, weight.size(1) * options.groups,
                            weight.size(0), along(0),       along(1)};
  Tensor result = convolve(call.op, form, {Tensor(), weight, images});
  if (bias.defined()) {
    const Tensor shift = reshape(bias, {bias.numel(), 1, 1});
    result = wants_grad(result, shift) ? result + shift : result.add_(shift);
  }
  return call.like_input(result, x);
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return plain_convolution({"conv1d", 1}, x, weight, bias, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return plain_convolution({"conv2d", 2}, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution({"conv_transpose1d", 1}, x, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed_convolution({"conv_transpose2d", 2}, x, weight, bias, options);
}

}  // namespace sheaf
