#include <algorithm>
#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(SecondOrder);

/// Not linear in the outputs, so that each rule's incoming gradient has a history too. Undefined if there is none.
Tensor curved_loss(const Case& row, const Tensors& inputs) {
  const Tensor total = weighted_sum(flatten(row.call(inputs)));
  return total.defined() ? total + 0.5 * sin(total) : total;
}

/// Makes leaves of the real inputs, and returns those.
Tensors make_leaves(Tensors& inputs) {
  Tensors leaves;
  for (Tensor& x : inputs) {
    if (is_floating_point(x.dtype())) leaves.push_back(x = x.detach().requires_grad_());
  }
  return leaves;
}

/// Zeros where there is none.
Tensors slopes_of(const Tensor& loss, const Tensors& leaves, bool create_graph) {
  Tensors slopes = loss.requires_grad() ? grad({loss}, leaves, {.allow_unused = true, .create_graph = create_graph})
                                        : Tensors(leaves.size());
  for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] = slopes[i].defined() ? slopes[i] : zeros_like(leaves[i]);
  return slopes;
}

Tensor along(const Tensors& slopes, const Tensors& directions) {
  Tensor total = zeros({}, slopes[0].options());
  for (std::size_t i = 0; i < slopes.size(); ++i) total = total + sum(slopes[i] * directions[i]);
  return total;
}

/// Holds the derivative of each order up to `order`, along random directions, to the differences of the one before.
void expect_derivatives(const Case& row, const Tensors& given, int order) {
  Tensors inputs = given, leaves = make_leaves(inputs), directions;
  for (const Tensor& x : leaves) directions.push_back(randn_like(x));
  const auto derivative = [&](double distance, int depth) {
    Tensors moved = given, own = make_leaves(moved);
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = (own[i] + distance * directions[i]).detach().requires_grad_();
    for (auto leaf = own.begin(); Tensor & x : moved) x = is_floating_point(x.dtype()) ? *leaf++ : x;
    Tensor value = curved_loss(row, moved);
    for (int i = 1; i < depth; ++i) value = along(slopes_of(value, own, true), directions);
    return slopes_of(value, own, false);
  };
  constexpr double step = 1e-6;
  const Tensors actual = derivative(0, order), above = derivative(step, order - 1),
                below = derivative(-step, order - 1);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].numel() == 0) continue;
    const Tensor expected = (above[i] - below[i]) / (2 * step);
    EXPECT_TRUE(is_close(actual[i], expected, {0, 1e-6 * std::max(1.0, expected.abs().max().item<double>())}))
        << "input " << i;
  }
}

TEST_P(SecondOrder, MatchesFiniteDifferencesOverTheWholeTable) {
  for (const Case& row : all_cases()) {
    SCOPED_TRACE(row.name);
    Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f64);
    const Tensors leaves = make_leaves(inputs);
    const Tensor loss = curved_loss(row, inputs);
    if (!loss.defined()) continue;
    if (row.python.find("prod(") != std::string::npos) {
      EXPECT_REFUSED(slopes_of(loss, leaves, true), "create_graph cannot pass through", "prod");
      continue;
    }
    const Tensors recorded = slopes_of(loss, leaves, true), plain = slopes_of(loss, leaves, false);
    for (std::size_t i = 0; i < plain.size(); ++i) EXPECT_TRUE(is_close(recorded[i], plain[i], {1e-11, 1e-11})) << i;
    expect_derivatives(row, inputs, 2);
    if (device().is_cpu()) expect_derivatives(row, inputs, 3);
  }
}

TEST_P(SecondOrder, IsRightWhereAFormulaHasAKink) {
  const auto curvature = [&](const std::function<Tensor(const Tensor&)>& f) {
    const Tensor x = zeros({1}, here()).requires_grad_();
    return grad({grad({f(x).sum()}, {x}, {.create_graph = true})[0].sum()}, {x})[0];
  };
  EXPECT_TRUE(has_values(curvature(softplus), {0.25}));
  EXPECT_TRUE(has_values(curvature(logsigmoid), {-0.25}));
  EXPECT_TRUE(has_values(curvature(silu), {0.5}));
  EXPECT_TRUE(has_values(curvature(mish), {0.64}));
  EXPECT_TRUE(has_values(curvature(relu), {0}));
  EXPECT_TRUE(has_values(curvature([](const Tensor& x) { return logaddexp(x, zeros_like(x)); }), {0.25}));
  EXPECT_TRUE(has_values(curvature([](const Tensor& x) { return lerp(0, x, x); }), {2}));
  EXPECT_TRUE(has_values(curvature([](const Tensor& x) { return norm(x); }), {0}));
  EXPECT_TRUE(
      has_values(curvature([](const Tensor& x) { return dist::Bernoulli::from_logits(x).entropy(); }), {-0.25}));
  EXPECT_TRUE(has_values(
      curvature([](const Tensor& x) { return dist::Bernoulli::from_logits(x).log_prob(ones_like(x)); }), {-0.25}));
}

TEST_P(SecondOrder, MasksGiveNoNaN) {
  const Tensor x = values({0.5, -1, 2}).requires_grad_(), is_open = values({1, 0, 1}) > 0;
  const dist::Categorical policy(x, is_open);
  const Tensor loss =
      policy.entropy() + policy.log_prob(zeros({}, here(DType::i64))) + logsumexp(where(is_open, x, -INFINITY), 0);
  const Tensor result = grad({square(grad({loss}, {x}, {.create_graph = true})[0]).sum()}, {x})[0];
  EXPECT_TRUE(all(isfinite(result)).item<bool>());
  EXPECT_EQ(result[1].item<float>(), 0);
}

TEST_P(SecondOrder, BackwardGivesALeafAGradientWithAHistory) {
  const Tensor x = values({2}).requires_grad_();
  for (int twice = 0; twice < 2; ++twice) pow(x, 3).sum().backward({}, {.create_graph = true});
  const Tensor slope = x.grad();
  EXPECT_TRUE(has_values(slope, {24}));
  x.set_grad({});
  slope.sum().backward();
  EXPECT_TRUE(has_values(x.grad(), {24}));
  EXPECT_FALSE(x.grad().requires_grad());
}

TEST_P(SecondOrder, ASeedKeepsItsHistory) {
  // The gradient by the seed is a Jacobian times a vector.
  const Tensor x = values({1, 2}).requires_grad_(), seed = zeros_like(x).requires_grad_();
  const Tensor slope = grad({cumsum(square(x), 0)}, {x}, {.grad_outputs = {seed}, .create_graph = true})[0];
  EXPECT_TRUE(has_values(grad({slope}, {seed}, {.grad_outputs = {values({1, 10})}})[0], {2, 42}));
}

TEST_P(SecondOrder, ARefusalChangesNoGradient) {
  const Tensor x = values({2, 3}).requires_grad_(), other = values({1}).requires_grad_();
  const Tensor loss = prod(x) + other.sum();
  EXPECT_REFUSED(loss.backward({}, {.create_graph = true}), "create_graph cannot pass through prod");
  EXPECT_FALSE(other.grad().defined());
  EXPECT_TRUE(has_values(grad({loss}, {other}, {.create_graph = true})[0], {1}));
  EXPECT_REFUSED(grad({dist::Beta(x, x).rsample().sum()}, {x}, {.create_graph = true}), "Beta's rsample");
}

TEST_P(SecondOrder, AFunctionTakesPartOnlyIfItSaysSo) {
  using Tensors = Function::Tensors;
  Function times_exp = {.name = "times_exp",
                        .forward =
                            [](const Tensors& x, Tensors& saved) {
                              saved = {x[0], x[0] * exp(x[1]), x[1]};
                              return Tensors{saved[1]};
                            },
                        .backward =
                            [](const Tensors& g, const Tensors& saved) {
                              return Tensors{g[0] * exp(saved[2]), g[0] * saved[1]};
                            }};
  const Tensor a = values({3}).requires_grad_(), b = values({0}).requires_grad_();
  EXPECT_REFUSED(grad({times_exp({a, b})[0]}, {b}, {.create_graph = true}), "times_exp");
  times_exp.is_differentiable = true;
  const Tensors first = grad({times_exp({a, b})[0]}, {a, b}, {.create_graph = true});
  const Tensors second = grad({first[0] + first[1]}, {a, b});
  EXPECT_TRUE(has_values(cat(second), {1, 4}));
}

TEST(Functions, CanAskWhichInputsNeedAGradient) {
  using Tensors = Function::Tensors;
  std::vector<bool> answers;
  const auto ask = [&] {
    answers = {Function::needs_input_grad(0), Function::needs_input_grad(1), Function::needs_input_grad(2)};
  };
  const Function add = {"add", [&](const Tensors& x, Tensors& /*saved*/) { return ask(), Tensors{x[0] + x[1] + x[2]}; },
                        [&](const Tensors& g, const Tensors& /*saved*/) { return ask(), Tensors(3, g[0]); }};
  const Tensor a = ones({}).requires_grad_(), b = ones({}).requires_grad_(), total = add({a, ones({}), b})[0];
  EXPECT_EQ(answers, (std::vector{true, false, true}));
  grad({total}, {b});
  EXPECT_EQ(answers, (std::vector{false, false, true}));
  EXPECT_REFUSED(add({a, b}), "there is no input 2");
  EXPECT_REFUSED(Function::needs_input_grad(0), "inside a Function");
}

}  // namespace
}  // namespace sheaf::test
