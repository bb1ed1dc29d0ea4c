#include "core/ops/images/windows.h"

#include <string_view>

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "sheaf/ops.h"

namespace sheaf {

ConvPadding::ConvPadding(const char* name)
    : WindowSizes(0), is_same_(name != nullptr && name == std::string_view("same")) {
  if (!is_same_ && (name == nullptr || name != std::string_view("valid")))
    detail::fail(R"(padding: must be sizes, "same" or "valid", got "{}")", name != nullptr ? name : "");
}

namespace detail {

Pair ImageCall::pair_of(const char* option, const WindowSizes& given, std::int64_t least) const {
  // So that no product of two can overflow.
  constexpr std::int64_t most = 1 << 30;
  const Shape& sizes = given.list();
  if (sizes.size() != 1 && sizes.size() != axes)
    fail("{}: {} must be one number{}, got {}", op, option, axes == 2 ? " or two" : "", sizes);
  for (const std::int64_t size : sizes) {
    if (size < least || size > most) fail("{}: {} must be from {} to {}, got {}", op, option, least, most, sizes);
  }
  return {axes == 2 ? sizes[0] : least, sizes.back()};
}

Tensor ImageCall::as_images(const Tensor& x) const {
  const Shape shape = x.shape();
  if (shape.size() != axes + 1 && shape.size() != axes + 2) {
    fail("{}: the input must be [batch, channels, {}], with or without the batch, got shape {}", op,
         axes == 2 ? "height, width" : "length", shape);
  }
  require_floating_point(op, x.dtype());
  const Shape plane = {axes == 2 ? x.size(-2) : 1, x.size(-1)};
  if (plane.numel() == 0 || plane.numel() > INT32_MAX)
    fail("{}: each channel must have from 1 to {} elements, got shape {}", op, INT32_MAX, shape);
  if (shape.size() == 4) return x;
  return view(x, joined({shape.size() == axes + 2 ? shape[0] : 1, x.size(-axes - 1)}, plane));
}

Tensor ImageCall::like_input(const Tensor& images, const Tensor& x) const {
  const Tensor result = axes == 2 ? images : squeeze(images, 2);
  return x.dim() == axes + 2 ? result : squeeze(result, 0);
}

Windows ImageCall::slide(const Tensor& x, std::int64_t size, std::int64_t kernel, std::int64_t stride,
                         std::int64_t padding, std::int64_t dilation, std::int64_t extra) const {
  Windows windows = {Divisor(size), {}, Divisor(stride), kernel, padding, dilation};
  const std::int64_t slack = size + 2 * padding + extra - windows.extent();
  if (slack < 0) {
    fail("{}: a kernel that spans {} does not fit an axis of {} with a padding of {}, in an input of shape {}", op,
         windows.extent(), size, padding, x.shape());
  }
  windows.count = Divisor(slack / stride + 1);
  return windows;
}

}  // namespace detail
}  // namespace sheaf
