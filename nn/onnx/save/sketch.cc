#include "nn/onnx/save/sketch.h"

#include "sheaf/ops.h"

namespace sheaf::detail {

Wire Sketch::add(Stroke stroke) {
  for (const std::size_t input : stroke.inputs) stroke.is_data |= strokes[input].is_data;
  stroke.dtype = carrier(stroke.dtype);
  strokes.push_back(std::move(stroke));
  return {this, strokes.size() - 1, strokes.back().dtype};
}

Wire Sketch::constant(const Tensor& value, std::optional<DType> dtype, const std::string& name) {
  return add({"", {}, {}, dtype.value_or(value.dtype()), false, value, name});
}

Wire Sketch::number(Scalar value, DType dtype) { return constant(full({}, value, {value.dtype()}), dtype); }

Wire node(const char* op, const std::vector<Term>& inputs, const Dict& attributes, std::optional<DType> dtype) {
  const Wire first = std::get<Wire>(std::ranges::find(inputs, 0U, [](const Term& x) { return x.held.index(); })->held);
  Sketch& sketch = *first.sketch;
  Sketch::Stroke stroke = {op, {}, attributes, dtype.value_or(first.dtype)};
  for (const Term& input : inputs) {
    if (const auto* number = std::get_if<Scalar>(&input.held)) {
      stroke.inputs.push_back(sketch.number(*number, first.dtype).number);
    } else if (const auto* integers = std::get_if<Shape>(&input.held)) {
      stroke.inputs.push_back(sketch.constant(tensor(std::vector(integers->begin(), integers->end()))).number);
    } else if (std::get<Wire>(input.held).defined()) {
      stroke.inputs.push_back(std::get<Wire>(input.held).number);
    }
  }
  return sketch.add(std::move(stroke));
}

Value listed(const Shape& integers) { return std::vector(integers.begin(), integers.end()); }

Wire cast(Wire x, DType dtype) {
  if (!x.defined() || x.dtype == x.sketch->carrier(dtype)) return x;
  dtype = x.sketch->carrier(dtype);
  return node("Cast", {x}, {{"to", stored_types()[static_cast<std::size_t>(dtype)].onnx_code}}, dtype);
}

Wire select(Wire condition, const Term& a, const Term& b) {
  const DType dtype = std::get<Wire>((a.held.index() == 0 ? a : b).held).dtype;
  const auto wire = [&](const Term& x) {
    return x.held.index() == 0 ? std::get<Wire>(x.held) : condition.sketch->number(std::get<Scalar>(x.held), dtype);
  };
  return node("Where", {condition, wire(a), wire(b)}, {}, dtype);
}

Wire reshaped(Wire x, const Shape& from, const Shape& to) {
  if (from == to) return x;
  // Of two in a row, only the second counts.
  if (const Sketch::Stroke& last = x.sketch->strokes[x.number]; last.op == "Reshape" && !last.value.defined())
    x.number = last.inputs[0];
  return node("Reshape", {x, to});
}

Wire expanded(Wire x, const Shape& from, const Shape& to) { return from == to ? x : node("Expand", {x, to}); }

}  // namespace sheaf::detail
