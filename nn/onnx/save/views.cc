#include "nn/onnx/save/views.h"

#include <numeric>

namespace sheaf::detail {
namespace {

/// Slices a tensor of shape `outer` to the elements of `part`, whose strides fall. Each axis of the part must walk
/// along one of `outer`'s, and if not this gives nothing.
std::optional<Whole> slice_of(const Whole& whole, const Shape& outer, const Layout& part) {
  const Shape units = contiguous_strides(outer);
  Shape sizes, starts, ends, axes, steps;
  int next = 0;
  for (int axis = 0; axis < outer.size(); ++axis) {
    const bool is_walked = next < part.shape.size() && outer[axis] > 1 && part.strides[next] % units[axis] == 0;
    const std::int64_t start = part.offset / units[axis] % outer[axis], size = is_walked ? part.shape[next] : 1,
                       step = is_walked ? part.strides[next++] / units[axis] : 1, end = start + (size - 1) * step + 1;
    if (end > outer[axis]) return {};
    sizes.push_back(size);
    if (size < outer[axis]) starts.push_back(start), ends.push_back(end), axes.push_back(axis), steps.push_back(step);
  }
  if (next < part.shape.size()) return {};
  const Wire all = reshaped(whole.wire, whole.shape, outer);
  return Whole{axes.empty() ? all : node("Slice", {all, starts, ends, axes, steps}), sizes};
}

/// The elements of `part`, whose strides fall, in their order but in any shape.
Whole elements_of(const Whole& whole, const Layout& part) {
  if (const auto slice = slice_of(whole, whole.shape, part)) return *slice;
  Layout merged({}, {});
  merged.offset = part.offset;
  for (int axis = 0; axis < part.shape.size(); ++axis) {
    const int last = merged.shape.size() - 1;
    if (last >= 0 && merged.strides[last] == part.shape[axis] * part.strides[axis]) {
      merged.shape[last] *= part.shape[axis], merged.strides[last] = part.strides[axis];
    } else {
      merged.shape.push_back(part.shape[axis]), merged.strides.push_back(part.strides[axis]);
    }
  }
  // The coarsest shape that has an axis for each of those strides.
  Shape outer;
  std::int64_t unit = whole.shape.numel();
  for (const std::int64_t stride : merged.strides)
    outer.push_back(unit / std::gcd(unit, stride)), unit = std::gcd(unit, stride);
  if (unit > 1 && outer.size() < max_rank) outer.push_back(std::exchange(unit, 1));
  if (const auto slice = unit == 1 ? slice_of(whole, outer, merged) : std::nullopt) return *slice;
  const Wire flat = reshaped(whole.wire, whole.shape, {whole.shape.numel()});
  return {node("Gather", {flat, offsets_of(*flat.sketch, merged)}), merged.shape};
}

}  // namespace

Wire read_part(const Whole& whole, const Layout& part) {
  // The axes along which it moves, from the outermost in memory.
  std::vector<int> moving;
  Shape distinct = part.shape;
  for (int axis = 0; axis < part.shape.size(); ++axis) {
    if (part.strides[axis] == 0) distinct[axis] = 1;
    if (distinct[axis] > 1) moving.push_back(axis);
  }
  std::vector<int> in_memory = moving;
  std::ranges::sort(in_memory, std::greater(), [&](int axis) { return part.strides[axis]; });
  Layout sorted({}, {});
  sorted.offset = part.offset;
  Shape order;
  for (const int axis : in_memory)
    sorted.shape.push_back(part.shape[axis]), sorted.strides.push_back(part.strides[axis]);
  auto [x, shape] = elements_of(whole, sorted);
  if (in_memory != moving) {
    x = reshaped(x, std::exchange(shape, {}), sorted.shape);
    for (const int axis : moving)
      order.push_back(std::ranges::find(in_memory, axis) - in_memory.begin()), shape.push_back(part.shape[axis]);
    x = node("Transpose", {x}, {{"perm", listed(order)}});
  }
  return expanded(reshaped(x, shape, distinct), distinct, part.shape);
}

Wire offsets_of(Sketch& sketch, const Layout& part) {
  Wire offsets = sketch.number(part.offset, DType::i64);
  Shape shape;
  for (int axis = part.shape.size() - 1; axis >= 0; --axis) {
    shape = with_axis(shape, 0, part.strides[axis] != 0 ? part.shape[axis] : 1);
    if (shape[0] == 1) continue;
    Shape line = {shape[0]};
    while (line.size() < shape.size()) line.push_back(1);
    offsets = offsets + reshaped(node("Range", {sketch.number(0, DType::i64), shape[0], 1}) * part.strides[axis],
                                 {shape[0]}, line);
  }
  return node("Expand", {offsets, part.shape});
}

Whole scattered(const Whole& whole, Wire offsets, Wire values, const Shape& shape, bool adds) {
  const Shape all = {whole.shape.numel()}, written = {shape.numel()};
  return {node("ScatterElements",
               {reshaped(whole.wire, whole.shape, all), reshaped(offsets, shape, written),
                reshaped(values, shape, written)},
               adds ? Dict{{"reduction", "add"}} : Dict()),
          all};
}

}  // namespace sheaf::detail
