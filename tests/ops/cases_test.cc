#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Cases);

/// Each element may be off by `precision` of the largest, or of 1: sums cancel, so a small result can carry the
/// rounding of large terms.
void expect_close(const Tensors& actual, const Tensors& expected, double precision, const char* what) {
  ASSERT_EQ(actual.size(), expected.size()) << what;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool is_exact = !is_floating_point(expected[i].dtype()) || expected[i].numel() == 0;
    const double scale =
        is_exact ? 0 : std::max(1.0, where(isfinite(expected[i]), expected[i], 0).abs().max().item<double>());
    EXPECT_EQ(is_floating_point(actual[i].dtype()), is_floating_point(expected[i].dtype())) << what << ' ' << i;
    EXPECT_TRUE(is_close(actual[i], expected[i], {0, precision * scale})) << what << ' ' << i;
  }
}

void expect_close(const Outcome& actual, const Outcome& expected, double precision) {
  expect_close(actual.outputs, expected.outputs, precision, "output");
  expect_close(actual.grads, expected.grads, precision, "gradient");
}

/// Eight units in the last place of an f32, and more in f64, where libraries differ in their formulas.
double precision_of(DType dtype) { return dtype == DType::f64 ? 1e-12 : 8 * 0x1p-23; }

/// One unit in the last place of a half, at most.
double unit_of(DType dtype) { return dtype == DType::f16 ? 0x1p-10 : 0x1p-7; }

/// Whether a case is several ops, so that in half precision it rounds on the way too.
bool is_chain(const Case& row) {
  return mentions(
      row, {"number on the left", "prod", "baddbmm", "arithmetic", "keyed chain", "Sequential", "LSTM", "GRU", "huber",
            "KL", "Normal log_prob", "Categorical", "conv", "ttention", "Multivariate", "Ensemble"});
}

/// PyTorch's trigamma function, which is in these gradients, is right to nine digits. Ours has a test of its own.
double pytorchs_precision(const Case& row, DType dtype) {
  return std::max(precision_of(dtype), mentions(row, {"Beta entropy", "Beta KL"}) ? 2e-9 : 0);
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
    for (const DType dtype : {DType::f64, DType::f32}) {
      SCOPED_TRACE(dtype);
      expect_close(run(row, placed(make_inputs(row.inputs), device(), dtype)), recorded_outcome(recorded, row),
                   pytorchs_precision(row, dtype));
    }
  }
}

/// Slips that PyTorch lets pass. The last is from a case whose module has a fixed size.
bool is_known_refusal(std::string_view message) {
  const char* known[] = {"there are no classes",
                         "say which axis is time",
                         "event_dims is",
                         "the mask must be bool and broadcast",
                         "the weight must be [out, in / groups",
                         "each channel must have",
                         "not in PyTorch's order"};
  return std::ranges::any_of(known, [&](const char* words) { return message.find(words) != message.npos; });
}

// Where PyTorch refuses, sheaf may have an answer, and then the back ends must agree on it.
TEST_P(Cases, HoldWithNoAxesAndWithNoElements) {
  const TensorDict recorded = load(fixture("cases.safetensors"));
  for (const Case& row : degenerate_cases()) {
    SCOPED_TRACE(row.name);
    const Tensors inputs = make_inputs(row.inputs);
    Outcome expected;
    try {
      expected = run(row, inputs);
    } catch (const Error& error) {
      EXPECT_TRUE(!recorded.contains(row.name) || is_known_refusal(error.what())) << error.what();
      continue;
    }
    // PyTorch counts the rows by dividing by the classes, and gets NaN.
    if (recorded.contains(row.name) && row.name != "soft cross_entropy with no columns")
      expected = recorded_outcome(recorded, row);
    const Outcome actual = run(row, placed(inputs, device(), DType::f64));
    expect_close(actual, expected, pytorchs_precision(row, DType::f64));
    for (std::size_t i = 0; i < inputs.size(); ++i)
      EXPECT_TRUE(actual.reached[i] || !expected.reached[i]) << "input " << i;
  }
}

// One input stands in for a later one of its size, as itself or as a view, in place of a copy.
TEST_P(Cases, HoldWithTheirOperandsAliased) {
  for (const Case& row : all_cases()) {
    const Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f64);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (std::size_t j = 0; j < inputs.size(); ++j) {
        if (i == j || inputs[i].dtype() != inputs[j].dtype() || inputs[i].dtype() == DType::i64 ||
            inputs[j].numel() > inputs[i].numel())
          continue;
        SCOPED_TRACE(row.name + " with input " + std::to_string(j) + " inside input " + std::to_string(i));
        const auto outcome = [&](bool copies) {
          Tensors x = inputs;
          const Tensor source = (inputs[i].dtype() == DType::f64 ? inputs[i].abs() * 0.25 + 0.25 : inputs[i]).detach();
          x[i] = source.requires_grad_(is_floating_point(source.dtype()));
          x[j] =
              x[j].shape() == source.shape() ? source : source.flatten().narrow(0, 0, x[j].numel()).view(x[j].shape());
          if (copies) x[j] = x[j].clone();
          const Tensors outputs = flatten(row.call(x));
          if (const Tensor total = weighted_sum(outputs); total.defined()) total.backward();
          return Outcome{outputs, {source.grad().defined() ? source.grad() : zeros_like(source)}};
        };
        expect_close(outcome(false), outcome(true), precision_of(DType::f64));
      }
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

void expect_type(const Tensors& outputs, DType dtype) {
  for (const Tensor& y : outputs) EXPECT_TRUE(!is_floating_point(y.dtype()) || y.dtype() == dtype) << y.dtype();
}

TEST_P(Cases, F32AndF64MatchTheCpuInF64) {
  for (const Case& row : all_cases()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      SCOPED_TRACE(row.name + " in " + to_string(dtype));
      const Tensors inputs = placed(make_inputs(row.inputs), device(), dtype);
      const Outcome outcome = run(row, inputs);
      expect_close(outcome, run(row, placed(inputs, Device(), DType::f64)), precision_of(dtype));
      expect_type(outcome.outputs, dtype);
    }
  }
}

/// Gradients that a half holds exactly.
Tensor quarters(const Tensor& y) {
  return ((arange(y.numel(), {.device = y.device()}) % 4 + 1) / 4).to(y.dtype()).view(y.shape());
}

// One op computes in f32 and rounds once, so each element is held to a unit of its own: two right f32 results can round
// apart. A gradient is a sum of rounded terms, and is held to the units of its largest element.
TEST_P(Cases, HalvesGiveTheF32ResultRounded) {
  for (const Case& row : all_cases()) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      SCOPED_TRACE(row.name + " in " + to_string(dtype));
      const Tensors inputs = placed(make_inputs(row.inputs), device(), dtype);
      const Outcome actual = run(row, inputs, quarters),
                    wide = run(row, placed(inputs, Device(), DType::f32), quarters);
      const Tensors expected = placed(wide.outputs, Device(), dtype);
      const double unit = unit_of(dtype);
      expect_type(actual.outputs, dtype);
      expect_close(actual.outputs, expected, 2 * unit, "output");
      for (std::size_t i = 0; !is_chain(row) && i < expected.size(); ++i) {
        const bool is_real = is_floating_point(expected[i].dtype());
        EXPECT_TRUE(is_close(actual.outputs[i], expected[i], {is_real ? unit : 0, precision_of(DType::f32)})) << i;
      }
      expect_close(actual.grads, placed(wide.grads, Device(), dtype), is_chain(row) ? 3 * unit : unit, "gradient");
    }
  }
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
  const double rounding = element_size(dtype) > 2 ? 0 : unit_of(dtype) * (is_chain(row) ? 1.5 : 0.5);
  EXPECT_TRUE(has_values(row.call(inputs), expected, {precision_of(dtype) + rounding, precision_of(dtype)}));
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
