// Kernels that choose a path by shape and strides, against their definitions in simpler ops.

#include <sheaf/sheaf.h>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Layouts);

/// Three axes, of which one is up to a few vectors long and one may be longer.
Shape any_box() {
  Shape shape = {choose(1, 3), choose(1, 5), choose(1, 3)};
  shape[choose(0, 2)] = choose(1, 20);
  shape[choose(0, 2)] = choose(1, 75);
  return shape;
}

/// The same values, with the axes in a random order in memory.
Tensor reordered(const Tensor& x) {
  const int a = choose(0, 2), b = choose(0, 2);
  return x.transpose(a, b).contiguous().transpose(a, b);
}

void require_same(const Tensor& actual, const Tensor& expected, const std::vector<Tensor>& inputs,
                  Tolerance tolerance) {
  require(is_close(actual, expected, tolerance));
  const Tensor seed = randn(actual.shape(), {.dtype = DType::f32, .device = actual.device()});
  const auto first = grad({actual}, inputs, {.grad_outputs = {seed}, .retain_graph = true}),
             second = grad({expected}, inputs, {.grad_outputs = {seed}, .retain_graph = true});
  for (std::size_t i = 0; i < inputs.size(); ++i) require(is_close(first[i], second[i], tolerance));
}

void check_row_ops(Device device) {
  const DType dtype = choose(0, 1) == 0 ? DType::f32 : DType::f64;
  const Tolerance tolerance = dtype == DType::f32 ? Tolerance{2e-5, 2e-5} : Tolerance{1e-11, 1e-11};
  const int axis = choose(0, 2);
  const Tensor x = reordered(randn(any_box(), {.dtype = dtype, .device = device})).requires_grad_(),
               wide = x.to(DType::f64);
  const Tensor total = exp(wide).sum(axis, {.keepdim = true}), centred = wide - wide.mean(axis, {.keepdim = true});
  const Tensor classes = randint(x.size(axis), total.shape(), {.device = device});
  switch (choose(0, 5)) {
    case 0: return require_same(softmax(x, axis), exp(wide) / total, {x}, tolerance);
    case 1: return require_same(log_softmax(x, axis), wide - log(total), {x}, tolerance);
    case 2: return require_same(logsumexp(x, axis), log(total).squeeze(axis), {x}, tolerance);
    case 3: return require_same(x.var(axis, {.correction = 0}), square(centred).mean(axis), {x}, tolerance);
    case 4:
      return require_same(dist::Categorical(x.transpose(axis, 2)).log_prob(classes.transpose(axis, 2).squeeze(2)),
                          (wide.gather(axis, classes) - log(total)).transpose(axis, 2).squeeze(2), {x}, tolerance);
    default:
      const nn::LayerNorm norm(x.size(axis), {.eps = 0.5, .device = device, .dtype = dtype});
      for (const Tensor& p : norm.parameters()) nn::init::normal_(p);
      const Tensor standard = (centred / sqrt(square(centred).mean(axis, {.keepdim = true}) + 0.5)).transpose(axis, 2);
      require_same(norm(x.transpose(axis, 2)), standard * norm.weight + norm.bias, {x, norm.weight, norm.bias},
                   tolerance);
  }
}

TEST_P(Layouts, RowOpsMatchTheirDefinitions) {
  const auto check = [] { check_property([] { check_row_ops(device()); }); };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST_P(Layouts, ADrawFindsItsPlaceInTheRunningSum) {
  for (const std::int64_t classes : {1, 3, 33, 70, 1500}) {
    const Tensor weights = randint(3, {19, classes}, {.device = device()}).index_put_({Slice(), 0}, 1),
                 sums = weights.cumsum(1);
    // Halfway between two whole numbers, so that rounding decides nothing.
    const Tensor total = sums.select(1, -1), target = floor(rand({19}, {.device = device()}) * total) + 0.5;
    const auto [chosen, log_prob] = dist::Categorical(log(weights)).sample_with_log_prob({.noise = target / total});
    EXPECT_TRUE(is_close(chosen, (sums <= target.unsqueeze(1)).sum(1), {0, 0})) << classes;
    EXPECT_TRUE(is_close(log_prob, log(weights.gather(1, chosen.unsqueeze(1)).squeeze(1) / total), {1e-6, 1e-6}));
  }
}

TEST_P(Layouts, TransposedOperandsKeepTheirPlaces) {
  const auto check = [] {
    check_property([] {
      const Shape shape = choose(0, 9) == 0 ? Shape{1, choose(250, 300), choose(15, 35)} : any_box();
      const DType dtype =
          std::array{DType::f32, DType::f64, DType::i32, DType::bf16}[static_cast<std::size_t>(choose(0, 3))];
      const Tensor x = randint(100, shape, {.device = device()}).to(dtype), turned = reordered(x);
      require(is_close(turned.clone(), x, {0, 0}));
      require(is_close(turned + x.narrow(2, 0, 1), x + x.narrow(2, 0, 1).expand(shape).clone(), {0, 0}));
      require(is_close(turned.clone().copy_(x) == reordered(x).add_(0), ones(shape), {0, 0}));
      require(is_close((turned > 50) & reordered(x < 70), (x > 50) * (x < 70).to(DType::i64), {0, 0}));
    });
  };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST_P(Layouts, FusedOpsLeaveTheirInputsFreeToChange) {
  using Op = Tensor (*)(const Tensor&);
  const Op ops[] = {[](const Tensor& x) { return nn::LayerNorm(3, {.device = x.device()})(x); },
                    [](const Tensor& x) { return x.std(1); },
                    [](const Tensor& x) { return logsumexp(x, 1); },
                    [](const Tensor& x) { return logsigmoid(x) + logaddexp(x, x); },
                    [](const Tensor& x) { return nn::mse_loss(x, x.detach() * 2) + nn::huber_loss(x, x.detach() * 2); },
                    [](const Tensor& x) {
                      return nn::cross_entropy(x, tensor({0, 2}).to(x.device()));
                    }};
  for (const Op op : ops) {
    const Tensor leaf = randn({2, 3}, {.device = device()}).requires_grad_(), x = leaf * 1, y = op(x);
    x.detach().zero_();
    EXPECT_TRUE(is_close(grad({square(y).sum()}, {leaf})[0], grad({square(op(leaf)).sum()}, {leaf})[0], {0, 0}));
  }
}

}  // namespace
}  // namespace sheaf::test
