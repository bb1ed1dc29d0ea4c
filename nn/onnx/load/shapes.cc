// ONNX's ops that make tensors, and those that give them other shapes.

#include <algorithm>
#include <cmath>

#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

Tensor constant(const NodeCall& x) {
  if (const Value* value = x.attribute("value")) return *value;
  if (const Value* value = x.attribute("value_int")) return scalar(value->as<std::int64_t>());
  if (const Value* value = x.attribute("value_float")) return scalar(value->as<float>());
  if (const Value* value = x.attribute("value_ints")) return tensor(value->as<std::vector<std::int64_t>>());
  if (const Value* value = x.attribute("value_floats")) return tensor(value->as<std::vector<float>>());
  fail("its value is not made of numbers");
}

Tensor constant_of_shape(const NodeCall& x) {
  const Value* value = x.attribute("value");
  return expand(value != nullptr ? to(reshape(*value, {}), x.device) : zeros({}, {.device = x.device}), x.integers(0));
}

Tensor range(const NodeCall& x) {
  const double count = std::ceil((x.real(1) - x.real(0)) / x.real(2));
  if (!(count < 0x1p56)) fail("steps of {} do not lead from {} to {}", x.real(2), x.real(0), x.real(1));
  const DType wide = is_floating_point(x[0].dtype()) ? DType::f64 : DType::i64;
  const Tensor steps = arange(static_cast<std::int64_t>(std::max(count, 0.0)), {wide, x.device});
  return to(x[0] + steps * x[2], x[0].dtype());
}

Tensor shape_as_tensor(const NodeCall& x) {
  const Shape shape = x.shape_of(0);
  return slice(tensor(std::vector(shape.begin(), shape.end())), 0, {x.integer("start", 0), x.integer("end", max_rank)});
}

Tensor reshaped(const NodeCall& x) {
  Shape shape = x.integers(1);
  const bool keeps_zeros = x.flag("allowzero");
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !keeps_zeros) shape[axis] = x[0].size(axis);
  }
  return reshape(x[0], shape);
}

Tensor as_matrix(const NodeCall& x) {
  const Shape shape = x.shape_of(0);
  const int axis = x.integer("axis", 1) == shape.size() ? shape.size() : x.axis(1);
  return reshape(x[0], {axes_between(shape, 0, axis).numel(), axes_between(shape, axis, shape.size()).numel()});
}

IntegerList sorted_axes(IntegerList axes, int rank) {
  for (std::int64_t& axis : axes) axis = wrap_dim("axes", axis, rank);
  std::ranges::sort(axes);
  return axes;
}

Tensor squeezed(const NodeCall& x) {
  const IntegerList axes = sorted_axes(x.integers("axes", 1), x[0].dim());
  Tensor result = axes.empty() && !x.has(1) ? squeeze(x[0]) : x[0];
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (x[0].size(static_cast<int>(*axis)) != 1) fail("axis {} of shape {} is not of size 1", *axis, x[0].shape());
    result = squeeze(result, static_cast<int>(*axis));
  }
  return result;
}

Tensor unsqueezed(const NodeCall& x) {
  const IntegerList axes = x.integers("axes", 1);
  Tensor result = x[0];
  for (const std::int64_t axis : sorted_axes(axes, result.dim() + Shape(axes).size()))
    result = unsqueeze(result, static_cast<int>(axis));
  return result;
}

Tensor transposed(const NodeCall& x) {
  Shape order = x.integers("perm");
  for (int axis = order.empty() ? x[0].dim() : 0; axis > 0; --axis) order.push_back(axis - 1);
  return permute(x[0], order);
}

Tensor divided(const NodeCall& x) {
  const int axis = x.axis(0);
  const std::int64_t size = x[0].size(axis), each = (size + x.outputs() - 1) / x.outputs();
  const IntegerList sizes = x.integers("split", 1);
  if (x.integer("num_outputs", x.outputs()) != x.outputs() || (!sizes.empty() && std::ssize(sizes) != x.outputs()))
    fail("it has {} outputs, and another number of parts", x.outputs());
  Tensor first;
  std::int64_t start = 0;
  for (int i = 0; i < x.outputs(); ++i) {
    const Tensor part = narrow(x[0], axis, start, sizes.empty() ? std::min(each, size - start) : sizes[i]);
    start += part.size(axis);
    i == 0 ? void(first = part) : x.give(i, part);
  }
  if (start != size) fail("its parts add up to {}, but axis {} has size {}", start, axis, size);
  return first;
}

Tensor padded(const NodeCall& x) {
  const std::string_view mode = x.text("mode", "constant");
  const IntegerList amounts = x.integers("pads", 1), axes = x.integers(3);
  const std::size_t count = x.has(3) ? axes.size() : static_cast<std::size_t>(x[0].dim());
  if (amounts.size() != 2 * count) fail("it has {} amounts for {} axes", amounts.size(), count);
  IntegerList from_last(2 * static_cast<std::size_t>(x[0].dim()));
  for (std::size_t i = 0; i < count; ++i) {
    const int axis = x.has(3) ? wrap_dim("axes", axes[i], x[0].dim()) : static_cast<int>(i);
    const auto place = from_last.end() - 2 * std::int64_t{axis + 1};
    place[0] = amounts[i], place[1] = amounts[count + i];
  }
  const double value = x.has(2) ? x.real(2) : x.real("value", 0);
  return pad_by(x[0], from_last,
                {std::string(mode == "edge" ? "replicate" : (mode == "wrap" ? "circular" : mode)),
                 mode == "constant" ? value : 0});
}

Tensor triangle(const NodeCall& x) {
  const auto diagonal = x.has(1) ? x.integer(1) : 0;
  return x.flag("upper", true) ? triu(x[0], diagonal) : tril(x[0], diagonal);
}

using enum Operator::Needs;

constexpr Operator shaping[] = {
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Range", range},
    {"Shape", shape_as_tensor, shapes},
    {"Size", SHEAF_OP(scalar(x.shape_of(0).numel())), shapes},
    {"Reshape", reshaped},
    {"Flatten", as_matrix},
    {"Squeeze", squeezed},
    {"Unsqueeze", unsqueezed},
    {"Transpose", transposed},
    {"Expand", SHEAF_OP(expand(x[0], broadcast_shapes(x.shape_of(0), x.integers(1))))},
    {"Tile", SHEAF_OP(repeat(x[0], x.integers(1)))},
    {"Concat", SHEAF_OP(join_all(x.all(), x.axis({}), Parts::have_axis))},
    {"Split", divided},
    {"Pad", padded},
    {"Trilu", triangle},
};

}  // namespace

std::span<const Operator> shape_operators() { return shaping; }

}  // namespace sheaf::detail
