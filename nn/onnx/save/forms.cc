#include "nn/onnx/save/forms.h"

#include <bit>
#include <cmath>

#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// In this opset, only the sum takes its axes as an input.
Wire reduced_over(std::string_view op, Wire x, const Shape& axes, bool keeps_axes = false) {
  Dict attributes = {{"keepdims", keeps_axes ? 1 : 0}};
  if (op == "ReduceSum") return node("ReduceSum", {x, axes}, attributes);
  attributes.set("axes", listed(axes));
  return node(std::string(op).c_str(), {x}, attributes);
}

Wire unsqueezed_at(Wire x, int axis) { return node("Unsqueeze", {x, Shape{axis}}); }

Wire form_of(const basic::Count& /*count*/, const TracedCall& x) {
  return node("Range", {x.sketch.number(0, DType::i64), x.result[0], 1});
}

Wire form_of(const basic::Reduce& reduce, const TracedCall& x) {
  Shape shape = x.shape_of(0), axes;
  Wire terms = x[0];
  if (shape.empty() || (gives_position(reduce.op) && std::popcount(reduce.axes) > 1)) {
    // A position among several axes is one among all.
    const Shape flat = {shape.numel()};
    terms = reshaped(terms, std::exchange(shape, flat), flat);
  }
  double length = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape.size() == 1 || (reduce.axes >> axis & 1) != 0)
      axes.push_back(axis), length *= static_cast<double>(std::exchange(shape[axis], 1));
  }
  const bool keeps_axes = x.result.size() >= shape.size(),
             is_mean = reduce.op == ReduceOp::sum && reduce.divisor == length && length > 1;
  constexpr const char* names[] = {"ReduceSum", "ReduceSumSquare", "ReduceMax", "ReduceMin",
                                   "ArgMax",    "ArgMin",          "ReduceProd"};
  const char* op = is_mean ? "ReduceMean" : names[static_cast<int>(reduce.op)];
  Wire result = gives_position(reduce.op)
                    ? node(op, {terms}, {{"axis", axes[0]}, {"keepdims", keeps_axes ? 1 : 0}}, DType::i64)
                    : reduced_over(op, terms, axes, keeps_axes);
  if (!is_mean && reduce.divisor != 1) result = result / reduce.divisor;
  return keeps_axes ? reshaped(result, shape, x.result) : result;
}

/// ONNX gives NaN for a row that is all masked.
Wire form_of(const basic::Softmax& softmax, const TracedCall& x) {
  const Wire logits = x[0], is_masked = is_equal(reduced_over("ReduceMax", logits, {softmax.axis}, true), -INFINITY);
  return select(is_masked, softmax.is_log ? -INFINITY : 0,
                node(softmax.is_log ? "LogSoftmax" : "Softmax", {logits}, {{"axis", softmax.axis}}));
}

Wire form_of(const basic::Cumsum& cumsum, const TracedCall& x) {
  return x.result.empty() ? x[0] : node("CumSum", {x[0], x.sketch.number(cumsum.axis, DType::i64)});
}

Wire form_of(const basic::Order& order, const TracedCall& x) {
  return node("TopK", {x[0], Shape{x.result[order.axis]}},
              {{"axis", order.axis}, {"largest", order.descending ? 1 : 0}}, DType::i64);
}

Wire form_of(const basic::Search& search, const TracedCall& x) {
  const Wire keys = x.shape_of(0).size() > 1 ? unsqueezed_at(x[0], -2) : x[0], wanted = unsqueezed_at(x[1], -1);
  return reduced_over("ReduceSum", cast(!(search.is_after ? keys > wanted : keys >= wanted), DType::i64), {-1});
}

Wire form_of(const basic::Flip& flip, const TracedCall& x) {
  Wire result = x.inputs[0];
  for (const std::int64_t axis : flip.axes)
    result = node("Slice", {result, Shape{-1}, Shape{INT64_MIN}, Shape{axis}, Shape{-1}});
  return result;
}

Wire form_of(const basic::Pad& pad, const TracedCall& x) {
  Wire result = x[0];
  if (pad.mode != "circular") {
    std::vector amounts(pad.before.begin(), pad.before.end());
    amounts.insert(amounts.end(), pad.after.begin(), pad.after.end());
    return node("Pad", {result, x.sketch.constant(tensor(amounts)), x[1]},
                {{"mode", pad.mode == "replicate" ? "edge" : pad.mode}});
  }
  for (int axis = 0; axis < x.result.size(); ++axis) {
    if (pad.before[axis] + pad.after[axis] == 0) continue;
    const std::int64_t size = x.shape_of(0)[axis];
    const Wire positions = node("Range", {x.sketch.number(-pad.before[axis], DType::i64), size + pad.after[axis], 1});
    result = node("Gather", {result, node("Mod", {positions, size})}, {{"axis", axis}});
  }
  return result;
}

Wire form_of(const basic::Join& join, const TracedCall& x) {
  std::vector<Term> parts;
  for (std::size_t i = 0; i < x.inputs.size(); ++i) {
    const Wire part = x.as(i, x.call.out->dtype);
    if (x.shape_of(i).numel() > 0)
      parts.emplace_back(x.shape_of(i).size() < x.result.size() ? unsqueezed_at(part, join.axis) : part);
  }
  return parts.size() == 1 ? std::get<Wire>(parts[0].held) : node("Concat", parts, {{"axis", join.axis}});
}

/// The shape of the positions, if the selection is a Gather: it takes whole slices along one axis.
std::optional<Shape> gathered_block(const basic::Select& select, const Shape& indexed, const Shape& positions) {
  const int axis = static_cast<int>(select.chosen[0]), end = axis + select.shape.size() - indexed.size() + 1;
  const Shape block = axes_between(select.shape, axis, end);
  for (int i = 0; i < select.shape.size(); ++i) {
    const int walked = i < axis ? i : (i < end ? -1 : i - block.size() + 1),
              own = i - select.shape.size() + positions.size();
    if (select.walks[i] != walked || (walked >= 0 && select.shape[i] != indexed[walked])) return {};
    if ((own >= 0 ? positions[own] : 1) != (walked < 0 ? select.shape[i] : 1)) return {};
  }
  return block;
}

Wire form_of(const basic::Select& selection, const TracedCall& x) {
  const Whole indexed = {x.inputs[0], x.shape_of(0)};
  if (selection.mode == IndexMode::read && selection.chosen.size() == 1) {
    if (const auto block = gathered_block(selection, indexed.shape, x.shape_of(2)))
      return node("Gather", {indexed.wire, reshaped(x.inputs[2], x.shape_of(2), *block)},
                  {{"axis", selection.chosen[0]}});
  }
  const Shape strides = contiguous_strides(indexed.shape);
  Layout walked(selection.shape, {});
  for (const std::int64_t axis : selection.walks)
    walked.strides.push_back(axis < 0 ? 0 : strides[static_cast<int>(axis)]);
  Wire offsets = offsets_of(x.sketch, walked);
  for (std::size_t input = 2; const std::int64_t chosen : selection.chosen) {
    const Wire positions = x.as(input++, DType::i64);
    const int axis = static_cast<int>(chosen);
    offsets = offsets + select(positions < 0, positions + indexed.shape[axis], positions) * strides[axis];
  }
  if (selection.mode == IndexMode::read)
    return node("Gather", {reshaped(indexed.wire, indexed.shape, {indexed.shape.numel()}), offsets});
  const Whole result = scattered({x[0], indexed.shape}, offsets, expanded(x[1], x.shape_of(1), selection.shape),
                                 selection.shape, selection.mode == IndexMode::add);
  return reshaped(result.wire, result.shape, indexed.shape);
}

Wire form_of(const basic::Product& /*product*/, const TracedCall& x) { return node("MatMul", {x[0], x[1]}); }

Wire form_of(const basic::Linear& linear, const TracedCall& x) {
  Wire result;
  if (x.result.size() == 2) {
    result = node("Gemm", {x[0], x[1], x[2]}, {{"transB", 1}});
  } else {
    result = node("MatMul", {x[0], node("Transpose", {x[1]})});
    if (x.inputs[2].defined()) result = result + x[2];
  }
  return linear.activation == Activation::none
             ? result
             : node(linear.activation == Activation::relu ? "Relu" : "Tanh", {result});
}

Wire form_of(const basic::LayerNorm& norm, const TracedCall& x) {
  return node("LayerNormalization", {x[0], x[1], x[2]}, {{"epsilon", norm.eps}});
}

/// What is left of an axis and its padding, after the last window.
std::int64_t left_over(const Windows& axis) {
  return axis.size.value + 2 * axis.padding - (axis.count.value - 1) * axis.stride.value - axis.extent();
}

Dict window_attributes(const Windows& rows, const Windows& columns) {
  // A convolution that keeps the size may have one more at the end.
  const auto after = [](const Windows& axis) { return axis.padding - std::min<std::int64_t>(left_over(axis), 0); };
  Dict attributes = {{"kernel_shape", listed({rows.kernel, columns.kernel})},
                     {"strides", listed({rows.stride.value, columns.stride.value})},
                     {"pads", listed({rows.padding, columns.padding, after(rows), after(columns)})}};
  if (rows.dilation * columns.dilation > 1) attributes.set("dilations", listed({rows.dilation, columns.dilation}));
  return attributes;
}

Wire form_of(const Convolution& form, const TracedCall& x) {
  Dict attributes = window_attributes(form.rows, form.columns);
  attributes.set("group", form.groups);
  if (form.wanted == Convolution::output) return node("Conv", {x[0], x[1], x[2]}, attributes);
  // Runtimes limit "output_padding". So less is cut from the end, and what is still missing there is zeros.
  const auto cut = [](const Windows& axis) { return std::max<std::int64_t>(axis.padding - left_over(axis), 0); };
  const auto added = [&](const Windows& axis) { return left_over(axis) - axis.padding + cut(axis); };
  attributes.set("pads", listed({form.rows.padding, form.columns.padding, cut(form.rows), cut(form.columns)}));
  const Wire result = node("ConvTranspose", {x[0], x[1]}, attributes);
  if (added(form.rows) + added(form.columns) == 0) return result;
  return node("Pad", {result, Shape{0, 0, 0, 0, 0, 0, added(form.rows), added(form.columns)}});
}

/// Any pool along one axis, from a table of the positions in each window. A short window repeats its first.
Wire pool_by_table(Wire images, int axis, const Pooling& form) {
  const Windows& windows = axis == 2 ? form.rows : form.columns;
  const std::int64_t taps = windows.kernel > 0 ? windows.kernel : windows.size.value / windows.count.value + 2;
  std::vector<std::int64_t> positions;
  std::vector<double> shares;
  for (std::int64_t window = 0; window < windows.count.value; ++window) {
    const auto [first, end, padded] = windows.span(window);
    const std::int64_t divisor =
        form.divisor != 0 ? (axis == 2 ? form.divisor : 1) : (form.counts_padding ? padded : end - first);
    for (std::int64_t tap = 0, position = first; tap < taps; ++tap, position += windows.dilation)
      positions.push_back(position < end ? position : first),
          shares.push_back(position < end ? 1.0 / static_cast<double>(divisor) : 0);
  }
  Sketch& sketch = *images.sketch;
  const Shape table = {windows.count.value, taps};
  const Wire taken = node("Gather", {images, sketch.constant(view(tensor(positions), table))}, {{"axis", axis}});
  if (form.is_max) return reduced_over("ReduceMax", taken, {axis + 1});
  const Tensor weights = view(tensor(shares, {DType::f64}), axis == 2 ? joined(table, {1}) : table);
  return reduced_over("ReduceSum", taken * sketch.constant(weights, images.dtype), {axis + 1});
}

/// Runtimes differ on windows that reach past the padding, so ONNX's own pools get only those that do not.
Wire form_of(const Pooling& form, const TracedCall& x) {
  const auto is_plain = [](const Windows& axis) { return axis.kernel > 0 && left_over(axis) >= 0; };
  if (!is_plain(form.rows) || !is_plain(form.columns) || form.divisor != 0)
    return pool_by_table(pool_by_table(x[0], 3, form), 2, form);
  Dict attributes = window_attributes(form.rows, form.columns);
  if (!form.is_max) attributes.set("count_include_pad", form.counts_padding ? 1 : 0);
  return node(form.is_max ? "MaxPool" : "AveragePool", {x[0]}, attributes);
}

}  // namespace

Wire form_of(const TracedCall& x) {
  return std::visit([&](const auto& op) { return form_of(op, x); }, x.call.op);
}

}  // namespace sheaf::detail
