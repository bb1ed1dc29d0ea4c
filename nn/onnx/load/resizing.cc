// ONNX's ops that give an image another size.

#include <algorithm>
#include <cmath>

#include "core/ops/map.h"
#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

struct Resizing {
  int axis;
  std::int64_t from, to;
  double scale;
  /// The part that is taken, as shares of the axis.
  double start = 0, end = 1;
};

/// Where each position of the result lies in the input.
Tensor sources_of(const NodeCall& x, const Resizing& line, std::string_view rule) {
  const Tensor position = arange(line.to, {DType::f64, x.device});
  const auto last = static_cast<double>(line.from - 1),
             gaps = static_cast<double>(std::max<std::int64_t>(line.to - 1, 1));
  if (rule == "asymmetric") return position / line.scale;
  if (rule == "tf_half_pixel_for_nn") return (position + 0.5) / line.scale;
  if (rule == "align_corners") return position * last / gaps;
  if (rule == "tf_crop_and_resize")
    return (line.to == 1 ? position + 0.5 : position) * (line.end - line.start) * last / gaps + line.start * last;
  if (rule == "pytorch_half_pixel" && line.to == 1) return position;
  if (rule.find("half_pixel") == rule.npos) fail(R"(sheaf lacks the coordinates "{}")", rule);
  const double shift = rule.ends_with("symmetric") ? (last + 1 - static_cast<double>(line.to) / line.scale) / 2 : 0;
  return (position + 0.5) / line.scale + (shift - 0.5);
}

Tensor nearest_to(const Tensor& sources, std::string_view rule) {
  if (rule == "floor" || rule == "ceil") return rule == "floor" ? floor(sources) : ceil(sources);
  return rule == "round_prefer_ceil" ? floor(sources + 0.5) : ceil(sources - 0.5);
}

/// Keys's kernel.
Tensor cubic_weights(const Tensor& distance, double a) {
  const Tensor near = ((a + 2) * distance - (a + 3)) * square(distance) + 1;
  return where(distance <= 1, near, where(distance < 2, a * (((distance - 5) * distance + 8) * distance - 4), 0));
}

Tensor resize_along(const NodeCall& x, const Tensor& images, const Resizing& line) {
  const bool is_old = x.opset < 11;
  const std::string_view mode = x.text("mode", "nearest"),
                         rule = x.text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const Tensor sources = sources_of(x, line, rule);
  const auto take = [&](const Tensor& places) {
    return index_select(images, line.axis, to(flatten(clamp(places, 0, line.from - 1)), DType::i64));
  };
  const auto along_axis = [&](Tensor values) {
    for (int axis = line.axis + 1; axis < images.dim(); ++axis) values = unsqueeze(values, -1);
    return values;
  };
  Tensor result;
  if (mode == "nearest") {
    result = take(nearest_to(sources, x.text("nearest_mode", is_old ? "floor" : "round_prefer_floor")));
  } else {
    if (mode != "linear" && mode != "cubic") fail(R"(sheaf lacks the mode "{}")", mode);
    const double squeeze = x.flag("antialias") ? std::min(line.scale, 1.0) : 1;
    const auto reach = static_cast<std::int64_t>(std::ceil((mode == "cubic" ? 2 : 1) / squeeze));
    const Tensor places = unsqueeze(floor(sources), 1) + arange(1 - reach, reach + 1, sources.options());
    const Tensor distance = abs(places - unsqueeze(sources, 1)) * squeeze;
    Tensor weights = mode == "cubic" ? cubic_weights(distance, x.real("cubic_coeff_a", -0.75)) : relu(1 - distance);
    if (x.flag("exclude_outside")) weights = where((places >= 0) & (places < line.from), weights, 0);
    const Tensor taps = widened(unflatten(take(places), line.axis, places.shape()));
    const Tensor shares =
        to(weights / sum(weights, 1, {.keepdim = true}), is_floating_point(taps.dtype()) ? taps.dtype() : DType::f64);
    result = sum(taps * along_axis(shares), line.axis + 1);
  }
  if (rule != "tf_crop_and_resize") return result;
  return where(along_axis((sources < 0) | (sources > line.from - 1)), x.real("extrapolation_value", 0), result);
}

Tensor resized(const NodeCall& x) {
  // Exporters write these whether or not the mode needs them.
  for (const char* name : {"antialias", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
                           "extrapolation_value", "mode", "nearest_mode"})
    x.attribute(name);
  const Shape shape = x.shape_of(0), named = x.integers("axes"), axes = named.empty() ? last_axes(shape.size()) : named;
  const PoolVector<double> scales = x.reals(x.opset < 11 ? 1 : 2),
                           part = x.opset < 11 ? PoolVector<double>() : x.reals(1);
  const IntegerList sizes = x.integers(3);
  const auto count = static_cast<std::size_t>(axes.size());
  if (scales.size() + sizes.size() != count || (!scales.empty() && !sizes.empty()))
    fail("it needs a scale or a size for each of {} axes", count);

  PoolVector<Resizing> lines;
  for (std::size_t i = 0; i < count; ++i) {
    const int axis = wrap_dim("axes", axes[static_cast<int>(i)], shape.size());
    const auto from = static_cast<double>(shape[axis]),
               scale = sizes.empty() ? scales[i] : static_cast<double>(sizes[i]) / from;
    if (!(scale > 0 && scale * from < 0x1p40)) fail("axis {} of shape {} cannot be scaled by {}", axis, shape, scale);
    lines.push_back({axis, shape[axis], sizes.empty() ? static_cast<std::int64_t>(scale * from) : sizes[i], scale});
    if (part.size() == 2 * count) lines.back().start = part[i], lines.back().end = part[count + i];
  }
  if (const std::string_view policy = x.text("keep_aspect_ratio_policy", "stretch");
      policy != "stretch" && !sizes.empty()) {
    const auto [least, most] = std::ranges::minmax(lines, {}, &Resizing::scale);
    for (Resizing& line : lines) {
      line.scale = policy == "not_larger" ? least.scale : most.scale;
      line.to = std::llround(line.scale * static_cast<double>(line.from));
    }
  }
  Tensor result = x[0];
  for (const Resizing& line : lines) {
    if (line.scale != 1 || line.start != 0 || line.end != 1) result = resize_along(x, result, line);
  }
  return to(result, x[0].dtype());
}

/// Moves blocks of pixels out of the channels, or into them.
Tensor shuffled(const NodeCall& x, bool to_space) {
  const std::int64_t block = x.integer("blocksize");
  if (x[0].dim() != 4 || block < 1 || block > INT32_MAX) fail("it has blocks of {} for shape {}", block, x[0].shape());
  const bool is_block_first = x.text("mode", "DCR") == "DCR";
  if (to_space) {
    const Tensor apart = unflatten(x[0], 1, is_block_first ? Shape{block, block, -1} : Shape{-1, block, block});
    const Tensor moved = permute(apart, is_block_first ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3});
    return flatten(flatten(moved, 4, 5), 2, 3);
  }
  const Tensor apart = unflatten(unflatten(x[0], 3, {-1, block}), 2, {-1, block});
  return flatten(permute(apart, is_block_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4}), 1, 3);
}

constexpr Operator resizing[] = {
    {"Resize", resized},
    {"Upsample", resized},
    {"DepthToSpace", SHEAF_OP(shuffled(x, true))},
    {"SpaceToDepth", SHEAF_OP(shuffled(x, false))},
};

}  // namespace

std::span<const Operator> resizing_operators() { return resizing; }

}  // namespace sheaf::detail
