// The table of cases on masks, zeros, ties and extremes. The judge is the CPU in f64, whose range holds all that an f32
// can be squared to. At an infinity or a zero, where f64 would fail alike, it is the limit that f64 approaches.

#include <algorithm>
#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Extremes);

using Change = std::function<Tensor(const Tensor&)>;

/// The inputs as an f32 holds them, with `change` made to real input `which` or, past the last, to all of them. An
/// input that must be positive, such as a scale, gets no mask.
Tensors changed(const Case& row, std::size_t which, const Change& change) {
  Tensors inputs = placed(placed(make_inputs(row.inputs), Device(), DType::f32), Device(), DType::f64);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_floating_point(inputs[i].dtype()) || (i != which && which != inputs.size())) continue;
    const Tensor values = change(inputs[i]);
    if (row.inputs[i].low < 0 || !any(values < 0).item<bool>()) inputs[i] = values;
  }
  return inputs;
}

/// Calls `check(row, which)` for each way to choose real inputs.
void for_each_choice(const std::function<void(const Case&, std::size_t)>& check) {
  for (const Case& row : all_cases()) {
    const auto reals = std::ranges::count(row.inputs, DType::f64, &Input::dtype);
    for (std::size_t which = 0; which <= row.inputs.size(); ++which) {
      if (which < row.inputs.size() ? row.inputs[which].dtype != DType::f64 : reals < 2) continue;
      // How far inside its bounds a value is kept depends on the type.
      if (row.name == "TanhNormal log_prob" && which >= 2) continue;
      SCOPED_TRACE(row.name + ", input " + std::to_string(which));
      check(row, which);
    }
  }
}

/// Sets every third element.
Change some_to(double value) {
  return [=](const Tensor& x) { return where(remainder(arange(x.numel()), 3).view(x.shape()) == 0, value, x); };
}

Change all_to(double value) {
  return [=](const Tensor& x) { return full_like(x, value); };
}

/// The real outputs and then the gradients. Nothing if the case refuses these values.
using Results = std::vector<std::vector<double>>;
Results results_of(const Case& row, const Tensors& inputs, Tensor (*seed)(const Tensor&) = nullptr) {
  Results results;
  try {
    const Outcome outcome = run(row, inputs, seed);
    for (const Tensors& part : {outcome.outputs, outcome.grads}) {
      for (const Tensor& y : part) results.push_back(y.to_vector<double>());
    }
  } catch (const Error& error) {
    const std::string_view message = error.what();
    EXPECT_TRUE(message.starts_with("Categorical: a row has no class") ||
                message.starts_with("cholesky: a matrix is not"))
        << message;
    results.clear();
  }
  return results;
}

/// Wherever the two judges agree on a number that an f32 holds, `actual` must be near it. Sums cancel, so an element
/// may carry the rounding of its tensor's largest; past the first `strict` tensors, that of 1 too.
void expect_verdict(const Results& actual, const Results& one, const Results& other, std::size_t strict) {
  if (actual.empty() || one.empty() || other.empty()) return;
  for (std::size_t t = 0; t < actual.size(); ++t) {
    double scale = t < strict ? 1e-37 : 1;
    for (const double x : one[t]) scale = std::isfinite(x) ? std::max(scale, std::abs(x)) : scale;
    // Once an output has overflowed, the gradients are of no use.
    if (scale > 1e37 && t < strict) return;
    for (std::size_t i = 0; i < actual[t].size() && scale < 1e37; ++i) {
      const double spread = std::abs(one[t][i] - other[t][i]);
      if (!(spread <= 1e-4 * std::max(std::abs(one[t][i]), t < strict ? 0.0 : 1.0))) continue;
      if (std::abs(actual[t][i] - one[t][i]) <= 2e-5 * scale + 16 * spread) continue;
      ADD_FAILURE() << "result " << t << ", element " << i << " is " << actual[t][i] << ", not " << one[t][i];
      return;
    }
  }
}

/// A result that this moves is not one that f32 can be held to.
Tensors nudged(Tensors inputs) {
  for (Tensor& x : inputs) x = is_floating_point(x.dtype()) ? x * (1 + 0x1p-23 * randn_like(x)) : x;
  return inputs;
}

/// The results on nudged inputs. One nudge may leave a result where it was by chance, so each element is from the one
/// of two that moves it further.
Results moved_results(const Case& row, const Tensors& inputs, const Results& exact) {
  Results moved = results_of(row, nudged(inputs));
  const Results other = results_of(row, nudged(inputs));
  for (std::size_t t = 0; t < std::min({moved.size(), other.size(), exact.size()}); ++t) {
    for (std::size_t i = 0; i < moved[t].size(); ++i) {
      if (std::abs(other[t][i] - exact[t][i]) > std::abs(moved[t][i] - exact[t][i])) moved[t][i] = other[t][i];
    }
  }
  return moved;
}

/// Whether a case has a matrix product, in which 0 times an infinity is NaN as BLAS has it.
bool has_product(const Case& row) {
  return mentions(row, {"matmul", "bmm", "inear", "Sequential", "LSTM", "GRU", "keyed", "conv", "ttention", "einsum",
                        "solve", "cholesky", "Multivariate"});
}

TEST_P(Extremes, MatchF64AtTiesAndFarFromOne) {
  const std::pair<const char*, Change> changes[] = {
      {"ties", all_to(0.75)},
      {"zeros", some_to(0)},
      {"all zeros", all_to(0)},
      {"masks of -1e9", some_to(-1e9)},
      {"all -1e9", all_to(-1e9)},
      {"times 2^100", [](const Tensor& x) { return x * 0x1p100; }},
      {"times 2^-100", [](const Tensor& x) { return x * 0x1p-100; }},
      {"around 4096", [](const Tensor& x) { return (x + 4096).to(DType::f32).to(DType::f64); }}};
  for_each_choice([&](const Case& row, std::size_t which) {
    for (const auto& [name, change] : changes) {
      SCOPED_TRACE(name);
      // Products of two huge factors overflow on the way through a case of several ops.
      const bool is_chain = has_product(row) || row.name == "arithmetic in place";
      if (is_chain && which == row.inputs.size() && name == std::string_view("times 2^100")) continue;
      // In these, terms as large as the inputs cancel.
      if (mentions(row, {"ttention", "MultivariateNormal KL"}) && change(ones({1})).abs().item<double>() > 1) continue;
      const Tensors inputs = changed(row, which, change);
      const Results exact = results_of(row, inputs);
      expect_verdict(results_of(row, placed(inputs, device(), DType::f32)), exact, moved_results(row, inputs, exact),
                     exact.size() - inputs.size());
    }
  });
}

/// The same elements, each a random factor beyond `value`. Beside equal ones, they show where ties decide, and where
/// two infinities meet and there is no limit.
Change some_beyond(double value) {
  return [=](const Tensor& x) { return where(isnan(some_to(NAN)(x)), value * exp(9 * rand_like(x)), x); };
}

TEST_P(Extremes, ReachTheirLimitsAtMasksAndZeros) {
  for_each_choice([&](const Case& row, std::size_t which) {
    const auto expect_limit = [&](double at, double near, double other_near) {
      SCOPED_TRACE(at);
      expect_verdict(results_of(row, placed(changed(row, which, some_to(at)), device(), DType::f32)),
                     results_of(row, changed(row, which, some_to(near))),
                     results_of(row, changed(row, which, some_beyond(other_near))), 0);
    };
    // A mask has no meaning in a mean that is then taken from its own terms.
    if (!has_product(row) &&
        !mentions(row, {"arithmetic in place", "LayerNorm", "RMSNorm", "BatchNorm", "GroupNorm", "normalize"}))
      expect_limit(-HUGE_VAL, -1e30, -1e60);
    // The remainder of a division by 0 is NaN by IEEE 754.
    if (row.name != "remainder") expect_limit(0, 1e-60, -1e-60);
  });
}

TEST_P(Extremes, WhatTheLossLeavesOutGivesNoGradient) {
  for_each_choice([&](const Case& row, std::size_t which) {
    for (const Change& change :
         {some_to(0), all_to(0), some_to(-HUGE_VAL), all_to(-HUGE_VAL), all_to(1e30), all_to(-1e-30)}) {
      const Tensors inputs = placed(changed(row, which, change), device(), DType::f32);
      const bool is_moderate = change(ones({1})).abs().item<double>() < 1;
      if (has_product(row) && !is_moderate) continue;
      const Results results = results_of(row, inputs, [](const Tensor& y) { return zeros_like(y); });
      for (std::size_t i = 0; i < inputs.size() && !results.empty(); ++i) {
        const auto& grad = results[results.size() - inputs.size() + i];
        EXPECT_EQ(std::ranges::count(grad, 0.0), std::ssize(grad))
            << "gradient " << i << " at " << change(ones({1})).item<double>();
      }
    }
  });
}

/// Of the largest input or output. 0 if the call has a size written into it.
std::int64_t most_elements(const Case& row) {
  try {
    const Tensors inputs = make_inputs(row.inputs);
    std::int64_t most = 0;
    for (const Tensors& part : {inputs, flatten(row.call(inputs))}) {
      for (const Tensor& x : part) most = std::max(most, x.numel());
    }
    return most;
  } catch (const Error&) {
    return 0;
  }
}

// Slow, so `./dev test --full` runs it. Equal terms, and gradients of 0.1, are the worst case for a running sum.
TEST(LongCases, DISABLED_MatchF64OverAMillionElements) {
  const auto tenths = [](const Tensor& y) { return full_like(y, 0.1F); };
  // Equal gradients times standardised values sum to about 0, which would leave only their rounding to compare.
  const auto rectified = [](const Tensor& y) { return 0.1F * relu(detach(y)); };
  for (const Case& short_row : all_cases()) {
    // A recurrent layer would take a million steps.
    if (short_row.name.find("LSTM") != std::string::npos || short_row.name.find("GRU") != std::string::npos) continue;
    for (const int dim : {0, -1}) {
      const std::int64_t at_100 = most_elements(resized(short_row, dim, 100));
      if (at_100 == 0 || most_elements(resized(short_row, dim, 200)) > 3 * at_100) continue;
      const Case row = resized(short_row, dim, 50'000'000 / at_100 * 2);
      SCOPED_TRACE(row.name + " along " + std::to_string(dim));
      const auto seed = mentions(row, {"BatchNorm", "GroupNorm"}) ? +rectified : +tenths;
      // Likewise for a mask's gradient among equal values, so there only the queries are equal.
      const std::size_t which = mentions(row, {"TanhNormal log_prob", "masked Multihead"}) ? 0 : row.inputs.size();
      for (const Change& change : {all_to(0.3F), Change(std::identity())}) {
        const Tensors inputs = changed(row, which, change);
        expect_verdict(results_of(row, placed(inputs, Device(), DType::f32), seed), results_of(row, inputs, seed),
                       results_of(row, nudged(inputs), seed), 0);
      }
    }
  }
}

TEST_P(Extremes, MonotonicOpsStaySo) {
  for (const Case& row : elementwise_cases()) {
    if (row.inputs.size() != 1) continue;
    const Tensor x = linspace(-20, 20, 20'001);
    const auto steps = [&](const Tensor& input) {
      const Tensor y = flatten(row.call({input}))[0].to(DType::f64);
      return nan_to_num(y[Slice(1, none)] - y[Slice(0, -1)]);
    };
    const Tensor exact = steps(x.to(DType::f64)), actual = steps(x.to(device()));
    for (const int direction : {1, -1}) {
      if (!all(exact * direction >= 0).item<bool>()) continue;
      EXPECT_EQ(sum(actual * direction < 0).item<int>(), 0) << row.name;
    }
  }
}

}  // namespace
}  // namespace sheaf::test
