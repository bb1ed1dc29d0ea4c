#pragma once

// The ONNX nodes of one traced call, with all its sizes as plain numbers.

#include <optional>
#include <variant>

#include "core/base/axes.h"
#include "core/files/onnx/model.h"

namespace sheaf::detail {

class Sketch;

/// A value in a sketch.
struct Wire {
  /// False for one that is left out, such as a bias.
  bool defined() const { return sketch != nullptr; }

  Sketch* sketch = nullptr;
  std::size_t number = 0;
  DType dtype = DType::f32;
};

class Sketch {
 public:
  /// A node with one result. With no `op` it is an input, or else a constant.
  struct Stroke {
    std::string op;
    std::vector<std::size_t> inputs;
    Dict attributes;
    DType dtype;
    /// It depends on the values of the graph's inputs.
    bool is_data = false;
    /// What it came to, if it is not data and that has been noted.
    Tensor value = {};
    /// An input's key, or a weight's name.
    std::string name = {};
    /// Why no node can give it, if so.
    std::string obstacle = {};
  };

  /// Few runtimes have many kernels for f64. So unless `keeps_f64`, what is f64 in the call is f32 here.
  explicit Sketch(bool keeps_f64) : keeps_f64_(keeps_f64) {}

  DType carrier(DType dtype) const { return dtype == DType::f64 && !keeps_f64_ ? DType::f32 : dtype; }
  Wire add(Stroke stroke);
  Wire constant(const Tensor& value, std::optional<DType> dtype = {}, const std::string& name = {});
  Wire number(Scalar value, DType dtype);

  std::vector<Stroke> strokes;

 private:
  bool keeps_f64_;
};

/// An input of a node. A number takes the type of the node's first wire, and a Shape is a vector of i64.
struct Term {
  Term(Wire wire) : held(wire) {}
  Term(Number auto number) : held(Scalar(number)) {}
  Term(const Shape& integers) : held(integers) {}

  std::variant<Wire, Scalar, Shape> held;
};

/// Adds a node to the sketch of its inputs. By default it has the type of the first wire.
Wire node(const char* op, const std::vector<Term>& inputs, const Dict& attributes = {},
          std::optional<DType> dtype = {});

/// As an attribute.
Value listed(const Shape& integers);

Wire cast(Wire x, DType dtype);
Wire select(Wire condition, const Term& a, const Term& b);

// These add nothing if `x`, whose shape is `from`, would not change.
Wire reshaped(Wire x, const Shape& from, const Shape& to);
Wire expanded(Wire x, const Shape& from, const Shape& to);

// clang-format off
inline Wire operator-(Wire x) { return node("Neg", {x}); }
inline Wire operator!(Wire x) { return node("Not", {x}); }
inline Wire operator+(const Term& a, const Term& b) { return node("Add", {a, b}); }
inline Wire operator-(const Term& a, const Term& b) { return node("Sub", {a, b}); }
inline Wire operator*(const Term& a, const Term& b) { return node("Mul", {a, b}); }
inline Wire operator/(const Term& a, const Term& b) { return node("Div", {a, b}); }
inline Wire operator&&(Wire a, Wire b) { return node("And", {a, b}); }
inline Wire operator||(Wire a, Wire b) { return node("Or", {a, b}); }
inline Wire operator<(Wire a, const Term& b) { return node("Less", {a, b}, {}, DType::boolean); }
inline Wire operator>(Wire a, const Term& b) { return node("Greater", {a, b}, {}, DType::boolean); }
inline Wire operator<=(Wire a, const Term& b) { return node("LessOrEqual", {a, b}, {}, DType::boolean); }
inline Wire operator>=(Wire a, const Term& b) { return node("GreaterOrEqual", {a, b}, {}, DType::boolean); }
inline Wire is_equal(Wire a, const Term& b) { return node("Equal", {a, b}, {}, DType::boolean); }
// clang-format on

}  // namespace sheaf::detail
