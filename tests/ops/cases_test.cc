#include <cmath>
#include <limits>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Cases);

struct Outcome {
  Tensors outputs;
  /// One per input. Zeros where there is none.
  Tensors grads;
};

/// Puts the inputs on a device, with the reals in `dtype`.
Tensors placed(Tensors inputs, Device device, DType dtype) {
  for (Tensor& x : inputs) x = x.to(device, is_floating_point(x.dtype()) ? dtype : x.dtype());
  return inputs;
}

Outcome run(const Case& row, Tensors inputs) {
  for (Tensor& x : inputs) x = x.detach().requires_grad_(is_floating_point(x.dtype()));
  Outcome outcome = {flatten(row.call(inputs)), {}};
  if (const Tensor total = weighted_sum(outcome.outputs); total.defined()) total.backward();
  for (const Tensor& x : inputs) outcome.grads.push_back(x.grad().defined() ? x.grad() : zeros_like(x));
  return outcome;
}

/// Each element may be off by `precision` of the largest, or of 1: sums cancel, so a small result can carry the
/// rounding of large terms.
void expect_close(const Tensors& actual, const Tensors& expected, double precision, const char* what) {
  ASSERT_EQ(actual.size(), expected.size()) << what;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool is_exact = !is_floating_point(expected[i].dtype()) || expected[i].numel() == 0;
    const double scale = is_exact ? 0 : std::max(1.0, expected[i].abs().max().item<double>());
    EXPECT_EQ(is_floating_point(actual[i].dtype()), is_floating_point(expected[i].dtype())) << what << ' ' << i;
    EXPECT_TRUE(is_close(actual[i], expected[i], {0, precision * scale})) << what << ' ' << i;
  }
}

void expect_close(const Outcome& actual, const Outcome& expected, double precision) {
  expect_close(actual.outputs, expected.outputs, precision, "output");
  expect_close(actual.grads, expected.grads, precision, "gradient");
}

/// Eight units in the last place, and more in f64, where libraries differ in their formulas.
double precision_of(DType dtype) {
  return dtype == DType::f64 ? 1e-12 : 8 * (dtype == DType::f32 ? 0x1p-23 : (dtype == DType::f16 ? 0x1p-10 : 0x1p-7));
}

TEST_P(Cases, MatchPyTorch) {
  const TensorDict recorded = load(fixture("cases.safetensors"));
  for (const Case& row : all_cases()) {
    SCOPED_TRACE(row.name);
    if (row.python.empty()) {
      EXPECT_NE(row.element, nullptr) << "nothing checks this case's values";
      continue;
    }
    ASSERT_TRUE(recorded.contains(row.name)) << "run ./dev record";
    const auto numbered = [&](const std::string& kind) {
      Tensors tensors;
      const auto key = [&] { return row.name + "/" + kind + "/" + std::to_string(tensors.size()); };
      while (recorded.contains(key())) tensors.push_back(recorded[key()]);
      return tensors;
    };
    for (const DType dtype : {DType::f64, DType::f32}) {
      SCOPED_TRACE(dtype);
      expect_close(run(row, placed(make_inputs(row.inputs), device(), dtype)), {numbered("output"), numbered("grad")},
                   precision_of(dtype));
    }
  }
}

TEST_P(Cases, GradientsMatchFiniteDifferences) {
  constexpr double step = 1e-6;
  for (const Case& row : all_cases()) {
    SCOPED_TRACE(row.name);
    const Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f64);
    const Outcome outcome = run(row, inputs);
    if (!weighted_sum(outcome.outputs).defined()) continue;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_floating_point(inputs[i].dtype())) continue;
      const Tensor direction = randn_like(inputs[i]);
      const auto total_at = [&](double distance) {
        Tensors moved = inputs;
        moved[i] = inputs[i] + distance * direction;
        return weighted_sum(run(row, moved).outputs).item<double>();
      };
      const double slope = (total_at(step) - total_at(-step)) / (2 * step);
      EXPECT_TRUE(has_values(sum(outcome.grads[i] * direction), {slope}, {1e-6, 1e-7})) << "input " << i;
    }
  }
}

TEST_P(Cases, EveryRealTypeMatchesTheCpuInF64) {
  for (const Case& row : all_cases()) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      SCOPED_TRACE(row.name + " in " + to_string(dtype));
      const Tensors inputs = placed(make_inputs(row.inputs), device(), dtype);
      const Outcome outcome = run(row, inputs);
      expect_close(outcome, run(row, placed(inputs, Device(), DType::f64)), precision_of(dtype));
      for (const Tensor& y : outcome.outputs)
        EXPECT_TRUE(!is_floating_point(y.dtype()) || y.dtype() == dtype) << y.dtype();
    }
  }
}

/// The same values with the axes in reverse order in memory, gaps between the elements, and an odd start.
Tensor scrambled(const Tensor& x) {
  Shape reversed, order;
  for (int axis = x.dim() - 1; axis >= 0; --axis) {
    reversed.push_back(x.size(axis));
    order.push_back(axis);
  }
  reversed.push_back(2);
  return zeros(reversed, x.options()).select(-1, 1).permute(order).copy_(x);
}

TEST_P(Cases, StridesDoNotMatter) {
  for (const Case& row : all_cases()) {
    SCOPED_TRACE(row.name);
    if (row.name == "view") continue;  // It refuses other strides.
    Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f32);
    const Outcome dense = run(row, inputs);
    for (Tensor& x : inputs) x = scrambled(x);
    expect_close(run(row, inputs), dense, precision_of(DType::f32));
  }
}

/// Runs an element-wise case on vectors of `size` that start `offset` elements into their memory.
void expect_elements(const Case& row, Device device, DType dtype, std::int64_t size, std::int64_t offset) {
  SCOPED_TRACE(row.name + " in " + to_string(dtype) + " at size " + std::to_string(size));
  std::vector<Input> specs = row.inputs;
  for (Input& spec : specs) spec.shape = {offset + size};
  Tensors inputs = placed(make_inputs(specs), device, dtype);
  std::vector<std::vector<double>> columns;
  for (Tensor& x : inputs) columns.push_back((x = x[Slice(offset, none)]).to_vector<double>());
  std::vector<double> expected(static_cast<std::size_t>(size));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double arguments[3] = {};
    for (std::size_t j = 0; j < columns.size(); ++j) arguments[j] = columns[j][i];
    expected[i] = row.element(arguments);
  }
  EXPECT_TRUE(has_values(row.call(inputs), expected, {precision_of(dtype), precision_of(dtype)}));
}

TEST_P(Cases, ElementwiseOpsHoldAtEverySize) {
  for (const Case& row : elementwise_cases()) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      for (const std::int64_t size : {0, 1, 7, 64, 1031}) expect_elements(row, device(), dtype, size, 0);
      expect_elements(row, device(), dtype, 64, 1);
    }
    // Several threads on the CPU, and several passes of the grid on a simulated GPU.
    if (row.name == "add" || row.name == "lt") expect_elements(row, device(), DType::f32, 300'003, 0);
  }
}

TEST(CpuTargets, EachInstructionSetMatchesTheBest) {
  std::vector<Outcome> best;
  for (const Case& row : all_cases()) best.push_back(run(row, make_inputs(row.inputs)));
  for_each_instruction_set([&] {
    for (std::size_t i = 0; i < best.size(); ++i) {
      const Case& row = all_cases()[i];
      SCOPED_TRACE(row.name);
      for (const DType dtype : {DType::f32, DType::f64}) {
        expect_close(run(row, placed(make_inputs(row.inputs), Device(), dtype)), best[i], precision_of(dtype));
      }
    }
  });
}

}  // namespace
}  // namespace sheaf::test
