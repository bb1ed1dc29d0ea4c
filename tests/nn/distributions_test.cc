#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

using dist::Categorical, dist::Normal, dist::TanhNormal;

SHEAF_SUITE_ON_EACH_BACK_END(Distributions);

TEST_P(Distributions, NormalHoldsAtTinyScalesAndSumsEvents) {
  EXPECT_TRUE(has_values(Normal(values({0}), std::exp(-60)).log_prob(values({0})), {59.081061}));
  const Tensor origin = zeros({4, 3}, here());
  EXPECT_TRUE(is_close(Normal(origin, 1, {.event_dims = 1}).log_prob(origin), full({4}, -2.756815)));
  EXPECT_REFUSED(Normal(origin, ones({2}, here())), "[4, 3]", "[2]");
  EXPECT_REFUSED(Normal(origin, 1, {.event_dims = 3}), "event_dims is 3");
  EXPECT_REFUSED(Normal(origin.to(DType::i32), 1), "i32");
  EXPECT_REFUSED(Normal(origin, 1).sample({.noise = zeros({4}, here())}), "noise", "[4]");
}

TEST_P(Distributions, NormalSamplesHaveItsMoments) {
  const Normal normal(values({-3, 5}).requires_grad_(), values({0.5F, 2}));
  const Tensor samples = normal.sample({.sample_shape = {5000}});
  EXPECT_FALSE(samples.requires_grad());
  EXPECT_TRUE(has_values(samples.mean(0), {-3, 5}, {0.02, 0}));
  EXPECT_TRUE(has_values(samples.std(0), {0.5, 2}, {0.04, 0}));
  EXPECT_TRUE(equal(normal.sample({.generator = Generator(1, device())}),
                    normal.rsample({.generator = Generator(1, device())})));
  // The score function, not the zero that a reparameterised sample would give.
  const dist::Sample drawn = normal.sample_with_log_prob({.noise = values({1, 1})});
  EXPECT_TRUE(has_values(grad({drawn.log_prob.sum()}, {normal.loc()})[0], {2, 0.5}));
}

TEST_P(Distributions, TanhNormalStaysFiniteAtItsBounds) {
  const Tensor loc = values({12}).requires_grad_(), scale = values({1}).requires_grad_();
  const auto [action, log_prob] = TanhNormal(loc, scale).rsample_with_log_prob({.noise = values({0})});
  EXPECT_TRUE(has_values(action, {1}) && has_values(log_prob, {21.694767}));
  EXPECT_TRUE(has_values(cat(grad({log_prob}, {loc, scale})), {2, -1}));

  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    const Tensor centre = zeros({2}, here(dtype)).requires_grad_(), spread = ones({2}, here(dtype)).requires_grad_();
    const Tensor stored = values({1, -1}).to(dtype).requires_grad_(),
                 density = TanhNormal(centre, spread).log_prob(stored);
    EXPECT_TRUE(
        all(isfinite(density) & all(isfinite(cat(grad({density.sum()}, {centre, spread, stored}))))).item<bool>())
        << dtype;
  }
}

TEST_P(Distributions, TanhNormalCoversAnyRange) {
  EXPECT_TRUE(
      has_values(TanhNormal(values({0}), 1, {.low = 2, .high = 6}).log_prob(values({4, 5})), {-1.612086, -1.475272}));
  EXPECT_TRUE(has_values(TanhNormal(values({0.5F}), 1).greedy(), {0.462117}));
  EXPECT_REFUSED(TanhNormal(0, 1, {.low = 2, .high = 2}), "2 and 2");
  EXPECT_REFUSED(kl_divergence(TanhNormal(0, 1), TanhNormal(0, 1, {.high = 2})), "same bounds");
}

TEST_P(Distributions, FusedSamplesMatchTheirDefinitions) {
  check_property([] {
    const Shape shape = any_shape(0, 3);
    const auto any = [&] { return sin(any_tensor(shape, device()).to(DType::f64)); };
    const Tensor loc = any().requires_grad_(), scale = exp(any()).requires_grad_(), noise = any();
    const Tensor raw = loc + scale * noise, density = Normal(loc, scale).log_prob(raw), squashed = 1 + 2 * tanh(raw);
    const Tensor squashed_density = density - log(2 * (1 - square(tanh(raw))));
    const TanhNormal bounded(loc, scale, {.low = -1, .high = 3});
    const dist::Sample plain = Normal(loc, scale).rsample_with_log_prob({.noise = noise}),
                       drawn = bounded.rsample_with_log_prob({.noise = noise});
    const std::pair<Tensor, Tensor> pairs[] = {{plain.value, raw},
                                               {plain.log_prob, density},
                                               {drawn.value, squashed},
                                               {drawn.log_prob, squashed_density},
                                               {bounded.log_prob(squashed), squashed_density}};
    for (const auto& [fused, composed] : pairs) {
      const auto with_gradients = [&](const Tensor& y) {
        return cat({y.unsqueeze(0), stack(grad({y.sum()}, {loc, scale}, {.retain_graph = true}))});
      };
      require(is_close(with_gradients(fused), with_gradients(composed), {1e-10, 1e-10}));
    }
    const Tensor logits = sin(any_tensor(any_shape(1, 3, 1), device()));
    const auto [choice, log_prob] = Categorical(logits).sample_with_log_prob();
    require(is_close(log_prob, log_softmax(logits, -1).gather(-1, choice.unsqueeze(-1)).squeeze(-1), {1e-5, 1e-6}));
  });
}

TEST_P(Distributions, CategoricalIgnoresClassesThatAreRuledOut) {
  const Tensor logits = values({0, std::log(3.F), -INFINITY}).requires_grad_(), entropy = Categorical(logits).entropy();
  EXPECT_TRUE(has_values(entropy, {0.562335}));
  EXPECT_TRUE(has_values(grad({entropy}, {logits})[0], {0.205990, -0.205990, 0}));

  const Categorical masked(values({9, 0, std::log(3.F), 9}), values({0, 1, 1, 0}) > 0);
  EXPECT_TRUE(has_values(one_hot(masked.sample({.sample_shape = {4000}}), 4).sum(0), {0, 1000, 3000, 0}, {0.1, 0}));
  EXPECT_TRUE(has_values(masked.sample({.noise = values({0, 1 - 0x1p-24F})}), {1, 2}));
  EXPECT_TRUE(has_values(masked.log_prob(tensor({0, 1})), {-INFINITY, std::log(0.25)}));
  const Categorical uniform(zeros({4}, here()));
  EXPECT_TRUE(has_values(kl_divergence(masked, uniform), {std::log(4) - 0.562335}));
  EXPECT_TRUE(has_values(kl_divergence(uniform, masked), {INFINITY}));
  for (const int bad : {-1, 4})
    EXPECT_REFUSED(masked.log_prob(scalar(bad, here(DType::i64))).cpu(), "Categorical", std::to_string(bad));
  EXPECT_REFUSED(masked.log_prob(values({1})), "i64", "f32");
  EXPECT_REFUSED(Categorical(logits, logits), "mask", "bool");
}

}  // namespace
}  // namespace sheaf::test
