// ONNX's convolutions and pools. Their padding may differ between the two ends of an axis, which ours does not.

#include <algorithm>
#include <cmath>

#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

/// Each has a number for each axis after the channels.
struct WindowSettings {
  WindowSettings(const NodeCall& x, const Shape& kernel_sizes)
      : size(axes_between(x.shape_of(0), 2, x[0].dim())), kernel(kernel_sizes), mode(x.text("auto_pad", "NOTSET")) {
    const IntegerList pads = x.integers("pads");
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    kernel = checked(kernel, 1), stride = checked(x.integers("strides"), 1),
    dilation = checked(x.integers("dilations"), 1);
    before = checked(IntegerList(pads.begin(), middle), 0), after = checked(IntegerList(middle, pads.end()), 0);
  }

  /// `least` is also the default.
  Shape checked(Shape values, std::int64_t least) const {
    for (int axis = values.empty() ? 0 : size.size(); axis < size.size(); ++axis) values.push_back(least);
    if (values.size() != size.size() ||
        std::ranges::any_of(values, [&](std::int64_t n) { return n < least || n > INT32_MAX; }))
      fail("the sizes {} do not suit images of shape {}", values, size);
    return values;
  }

  std::int64_t extent(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  void share_padding(int axis, std::int64_t total) {
    const std::int64_t half = total >> 1;
    before[axis] = mode == "SAME_UPPER" ? half : total - half, after[axis] = total - before[axis];
  }

  /// "SAME" leaves one window for each stride.
  void pad_automatically() {
    for (int axis = 0; mode.starts_with("SAME") && axis < size.size(); ++axis)
      share_padding(
          axis, std::max<std::int64_t>((size[axis] - 1) / stride[axis] * stride[axis] + extent(axis) - size[axis], 0));
  }

  Tensor padded(const Tensor& x, double value, std::int64_t sign = 1) const {
    IntegerList amounts;
    for (int axis = size.size() - 1; axis >= 0; --axis)
      amounts.insert(amounts.end(), {sign * before[axis], sign * after[axis]});
    return pad_by(x, amounts, {.value = value});
  }

  Shape size, kernel, stride, dilation, before, after;
  std::string_view mode;
};

WindowSettings for_convolution(const NodeCall& x) {
  if (x[0].dim() != 3 && x[0].dim() != 4) fail("sheaf convolves over one or two axes, got shape {}", x[0].shape());
  return {x, axes_between(x.shape_of(1), 2, x[1].dim())};
}

Tensor convolved(const NodeCall& x) {
  WindowSettings windows = for_convolution(x);
  windows.pad_automatically();
  const bool is_even = windows.before == windows.after;
  const Tensor images = is_even ? x[0] : windows.padded(x[0], 0);
  const ConvOptions options = {windows.stride, is_even ? WindowSizes(windows.before) : 0, windows.dilation,
                               x.integer("group", 1)};
  return images.dim() == 3 ? conv1d(images, x[1], x.optional(2), options)
                           : conv2d(images, x[1], x.optional(2), options);
}

/// Here the padding is cut from the result.
Tensor convolved_backwards(const NodeCall& x) {
  WindowSettings windows = for_convolution(x);
  const Shape extra = windows.checked(x.integers("output_padding"), 0), wanted = x.integers("output_shape");
  const ConvTransposeOptions options = {windows.stride, 0, extra, x.integer("group", 1), windows.dilation};
  const Tensor whole =
      x[0].dim() == 3 ? conv_transpose1d(x[0], x[1], {}, options) : conv_transpose2d(x[0], x[1], {}, options);
  for (int axis = 0; (!wanted.empty() || windows.mode.starts_with("SAME")) && axis < extra.size(); ++axis) {
    const std::int64_t size =
        wanted.empty() ? windows.size[axis] * windows.stride[axis] : windows.checked(wanted, 0)[axis];
    windows.share_padding(axis, whole.size(2 + axis) - size);
  }
  const Tensor result = windows.padded(whole, 0, -1);
  return x.has(2) ? result + by_channel(x[2], result) : result;
}

/// Any pool, one axis and one tap after another. `x` has its padding, and `beyond` is for windows that reach past that.
Tensor pool_by_taps(Tensor x, const WindowSettings& windows, bool rounds_up, double beyond, decltype(&add) combine) {
  for (int axis = 0; axis < windows.size.size(); ++axis) {
    const std::int64_t stride = windows.stride[axis],
                       room = x.size(2 + axis) - windows.extent(axis) + (rounds_up ? stride - 1 : 0);
    if (room < 0) fail("the kernel {} does not fit images of shape {}", windows.kernel, windows.size);
    std::int64_t last = room / stride * stride;
    // No window starts in the padding at the end.
    if (rounds_up && last >= windows.before[axis] + windows.size[axis]) last -= stride;
    IntegerList amounts(2 * static_cast<std::size_t>(x.dim() - 2 - axis));
    amounts.back() = last + windows.extent(axis) - x.size(2 + axis);
    const Tensor line = pad_by(x, amounts, {.value = beyond});
    for (std::int64_t first = 0; first < windows.extent(axis); first += windows.dilation[axis]) {
      const Tensor tap = slice(line, 2 + axis, {first, first + last + 1, stride});
      x = first == 0 ? tap : combine(x, tap);
    }
  }
  return x;
}

Tensor pooled(const NodeCall& x, bool is_max) {
  WindowSettings windows(x, x.integers("kernel_shape"));
  windows.pad_automatically();
  const bool rounds_up = x.flag("ceil_mode"), counts_padding = x.flag("count_include_pad");
  const Tensor images = is_floating_point(x[0].dtype()) ? x[0] : to(x[0], DType::f64);
  bool is_ours = (images.dim() == 3 || images.dim() == 4) && windows.before == windows.after;
  for (int axis = 0; axis < windows.size.size(); ++axis)
    is_ours &= windows.before[axis] <= windows.kernel[axis] / 2 && (is_max || windows.dilation[axis] == 1);
  if (is_max) {
    const MaxPoolOptions options = {windows.stride, windows.before, windows.dilation, rounds_up};
    if (!is_ours)
      return to(pool_by_taps(windows.padded(images, -HUGE_VAL), windows, rounds_up, -HUGE_VAL, maximum), x[0].dtype());
    return to(
        images.dim() == 3 ? max_pool1d(images, windows.kernel, options) : max_pool2d(images, windows.kernel, options),
        x[0].dtype());
  }
  const AvgPoolOptions options = {windows.stride, windows.before, rounds_up, counts_padding};
  if (is_ours)
    return images.dim() == 3 ? avg_pool1d(images, windows.kernel, options)
                             : avg_pool2d(images, windows.kernel, options);
  if (rounds_up && counts_padding && windows.dilation.numel() > 1)
    fail("runtimes disagree on an average with dilations, ceil_mode and count_include_pad");
  const auto total = [&](const Tensor& terms, double border) {
    return pool_by_taps(windows.padded(terms, border), windows, rounds_up, 0, add);
  };
  return total(images, 0) / total(ones(joined({1, 1}, windows.size), images.options()), counts_padding ? 1 : 0);
}

Shape image_axes(const Tensor& x) {
  if (x.dim() < 3) fail("needs [batch, channels, ...], got shape {}", x.shape());
  return last_axes(x.dim() - 2);
}

constexpr Operator sliding[] = {
    {"Conv", convolved},
    {"ConvTranspose", convolved_backwards},
    {"MaxPool", SHEAF_OP(pooled(x, true))},
    {"AveragePool", SHEAF_OP(pooled(x, false))},
    {"GlobalMaxPool", SHEAF_OP(amax(x[0], image_axes(x[0]), {.keepdim = true}))},
    {"GlobalAveragePool", SHEAF_OP(mean(x[0], image_axes(x[0]), {.keepdim = true}))},
};

}  // namespace

std::span<const Operator> window_operators() { return sliding; }

}  // namespace sheaf::detail
