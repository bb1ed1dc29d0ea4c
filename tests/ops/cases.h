#pragma once

// One table of calls, which drives the checks of values, of gradients and of the back ends against each other.

#include <sheaf/sheaf.h>

#include <string>
#include <string_view>
#include <vector>

namespace sheaf::test {

/// Uniform on [low, high). An i64 input is rounded down, and a bool one is true above 0.
struct Input {
  Shape shape;
  double low = -2, high = 2;
  DType dtype = DType::f64;
  /// When the benchmark grows a case, positions spread with their axis, and weights shrink so that sums do not grow.
  enum class Role { plain, positions, weights } role = Role::plain;
  /// How many of the last axes the benchmark leaves as they are, such as those of a kernel.
  int fixed_axes = 0;
};

using Tensors = std::vector<Tensor>;

struct Case {
  std::string name;
  std::vector<Input> inputs;
  /// Returns tensors in any containers.
  Value (*call)(const Tensors& x);
  /// The same in Python, over `x`. tools/record_fixtures.py runs it, and keeps the results in tests/fixtures.
  std::string python;
  /// For an element-wise op: one element, from the inputs `a[0]`, `a[1]` and so on. With it, `python` may be empty.
  double (*element)(const double* a) = nullptr;
};

/// A row's `call` and `element`.
#define CALL(...) []([[maybe_unused]] const Tensors& x) -> Value { return __VA_ARGS__; }
#define ELEMENT(...) [](const double* a) -> double { return __VA_ARGS__; }

std::vector<Case> elementwise_cases();
std::vector<Case> tensor_cases();
std::vector<Case> tensordict_cases();
std::vector<Case> module_cases();
std::vector<Case> distribution_cases();
std::vector<Case> image_cases();
std::vector<Case> matrix_cases();
const std::vector<Case>& all_cases();
/// Whether the name of a case has any of these words.
bool mentions(const Case& row, std::initializer_list<std::string_view> words);

/// Gives `size` to the first input's first (0) or last (-1) axis, and to every other axis that is as long.
Case resized(Case row, int dim, std::int64_t size);
/// Each case again: on tensors with no axes, and with its first or its last axis emptied. Not all make sense.
std::vector<Case> degenerate_cases();

inline Input positive(const Shape& shape) { return {shape, 0.25, 2}; }
inline Input integers(const Shape& shape, int low, int high) { return {shape, double(low), double(high), DType::i64}; }
inline Input positions(const Shape& shape, int low, int high) {
  return {shape, double(low), double(high), DType::i64, Input::Role::positions};
}
inline Input weights(const Shape& shape, int fixed_axes = 0) {
  return {shape, -1, 1, DType::f64, Input::Role::weights, fixed_axes};
}
inline Input fixed(Input input, int axes) { return input.fixed_axes = axes, input; }
inline Input mask(const Shape& shape) { return {shape, -1, 1, DType::boolean}; }

/// On the CPU, with the reals in f64. Always the same.
Tensors make_inputs(const std::vector<Input>& inputs);

/// The tensors of a result in order. A TensorDict gives its batch size, and then its entries sorted by key.
Tensors flatten(const Value& result);

/// The sum of the real outputs' elements, each with a weight of its own. Undefined if none needs a gradient.
Tensor weighted_sum(const Tensors& outputs);

struct Outcome {
  Tensors outputs;
  /// One per input. Zeros where there is none.
  Tensors grads;
  /// Whether each input got a gradient.
  std::vector<bool> reached = {};
};

/// Puts the inputs on a device, with the reals in `dtype`.
Tensors placed(Tensors inputs, Device device, DType dtype);
/// The same values with the axes in reverse order in memory, gaps between the elements, and an odd start.
Tensor scrambled(const Tensor& x);
/// Forward, and backward from the `weighted_sum` or, if it is given, from `seed` of each output.
Outcome run(const Case& row, Tensors inputs, Tensor (*seed)(const Tensor& output) = nullptr);
/// What PyTorch gave for a case, in `cases.safetensors`.
Outcome recorded_outcome(const TensorDict& recorded, const Case& row);

}  // namespace sheaf::test
