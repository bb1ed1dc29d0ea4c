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

TEST_P(Distributions, BetaSamplesHaveTheRightMomentsAndGradients) {
  const std::int64_t count = device().is_cpu() ? 100'000 : 2'000;
  for (const auto& [a, b] : {std::pair(0.05, 0.3), {0.7, 2.0}, {3.0, 1.5}, {90.0, 400.0}}) {
    SCOPED_TRACE(a);
    const Tensor alpha = full({count}, a, here(DType::f64)).requires_grad_(), x = dist::Beta(alpha, b).rsample();
    // Within four standard errors.
    const auto expect_mean = [&](const Tensor& terms, double mean) {
      EXPECT_NEAR(terms.mean().item<double>(), mean, 4 * terms.std().item<double>() / std::sqrt(count));
    };
    expect_mean(x, a / (a + b));
    expect_mean(square(x), a * (a + 1) / (a + b) / (a + b + 1));
    expect_mean(grad({x.sum()}, {alpha})[0], b / (a + b) / (a + b));
  }
  const auto [x, log_prob] = dist::Beta(full({500}, 0.01, here()), 0.01).sample_with_log_prob();
  EXPECT_TRUE(all((x > 0) & (x < 1) & isfinite(log_prob)).item<bool>());
  EXPECT_REFUSED(dist::Beta(1, 1).sample({.noise = ones({})}), "takes no noise");
}

TEST_P(Distributions, BetasGammaFunctionsAreExact) {
  // The entropy of Beta(a, 1) is 1 - 1 / a - log(a).
  const Tensor a = tensor({1e-3, 0.5, 1.0, 9.9, 10.1, 300.0}).to(device()).requires_grad_(),
               entropy = dist::Beta(a, 1).entropy();
  const Tensor slope = grad({entropy.sum()}, {a}, {.create_graph = true})[0];
  EXPECT_TRUE(is_close(entropy, 1 - 1 / a - log(a), {1e-12, 1e-14}));
  EXPECT_TRUE(is_close(slope, (1 - a) / square(a), {1e-11, 1e-14}));
  EXPECT_TRUE(is_close(grad({slope.sum()}, {a})[0], (a - 2) / pow(a, 3), {1e-11, 1e-14}));
  EXPECT_TRUE(has_values(dist::Beta(1, values({3, 1})).log_prob(values({0, 1})), {std::log(3), 0}));
}

TEST_P(Distributions, BernoulliTakesChancesAndCertainty) {
  const dist::Bernoulli coin(values({0.25, 0.75}));
  EXPECT_TRUE(has_values(coin.greedy(), {0, 1}));
  EXPECT_TRUE(has_values(coin.sample({.sample_shape = {2000}}).mean(0), {0.25, 0.75}, {0, 0.04}));
  EXPECT_TRUE(has_values(dist::Bernoulli(values({2, -1})).entropy(), {NAN, NAN}));
  EXPECT_REFUSED(dist::Beta(-1, 2), "positive", "got -1");
  const dist::Bernoulli sure = dist::Bernoulli::from_logits(values({-INFINITY, INFINITY}));
  EXPECT_TRUE(has_values(sure.sample_with_log_prob().log_prob, {0, 0}));
  EXPECT_TRUE(has_values(sure.entropy(), {0, 0}));
  EXPECT_TRUE(has_values(kl_divergence(sure, sure), {0, 0}));
  EXPECT_TRUE(has_values(kl_divergence(sure, coin), {-std::log(0.75), -std::log(0.75)}));
  const nn::ProbabilisticTensorDictModule<dist::Bernoulli> keyed({"probs"}, "action");
  EXPECT_TRUE(has_values(keyed.get_dist(TensorDict({{"probs", values({0.25})}})).probs(), {0.25}));
  const nn::ProbabilisticTensorDictModule<dist::Bernoulli> by_logits({"logits"}, "action");
  EXPECT_TRUE(has_values(by_logits.get_dist(TensorDict({{"logits", values({0})}})).probs(), {0.5}));
}

TEST_P(Distributions, AMultivariateNormalHasItsCovariance) {
  const Tensor loc = values({1, -1}), covariance = values({4, 1, 1, 1}).view(2, 2);
  const dist::MultivariateNormal normal(loc, covariance);
  const Tensor shifts = normal.sample({.sample_shape = {4000}}) - loc;
  EXPECT_TRUE(is_close(matmul(t(shifts), shifts) / 4000, covariance, {0.12, 0}));
  EXPECT_TRUE(is_close(normal.covariance_matrix(), covariance));
  const nn::ProbabilisticTensorDictModule<dist::MultivariateNormal> keyed({"scale_tril", "loc"}, "action");
  const auto same = keyed.get_dist(TensorDict({{"loc", loc}, {"scale_tril", normal.scale_tril()}}));
  EXPECT_TRUE(has_values(kl_divergence(normal, same), {0}, {0, 1e-6}));
  EXPECT_REFUSED(dist::MultivariateNormal(loc, loc), "[..., n, n]", "[2] and [2]");
  EXPECT_REFUSED(normal.log_prob(values({0})), "an axis of 2", "[1]");
}

}  // namespace
}  // namespace sheaf::test
