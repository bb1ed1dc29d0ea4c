#include <sheaf/random.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/kernels/philox.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Random);

// The known answers that come with Random123.
TEST(Philox, MatchesTheReference) {
  const auto words = [](const detail::PhiloxBlock& block) { return std::vector(block.words, block.words + 4); };
  using Words = std::vector<std::uint32_t>;
  EXPECT_EQ(words(detail::philox(0, 0, 0)), Words({0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(detail::philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88)),
            Words({0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

// Training magnifies a last bit, so a seeded run repeats only if its draws do. The digest is from the first release.
TEST(NormalDraws, KeepTheirBitsFromOneReleaseToTheNext) {
  if (!std::string_view(cpu_capability()).starts_with("AVX")) GTEST_SKIP() << "recorded with AVX2 and AVX-512";
  manual_seed(0);
  std::uint32_t digest = 0;
  for (const float x : randn({1000}).to_vector<float>()) digest = 31 * digest + std::bit_cast<std::uint32_t>(x);
  EXPECT_EQ(digest, 0xb523d7e8);
}

TEST_P(Random, OneSeedGivesOneStreamOnEveryDeviceAndThreadCount) {
  const int threads = get_num_threads();
  const auto draw = [](Device where, int budget) {
    set_num_threads(budget);
    manual_seed(5);
    std::vector<Tensor> draws;
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      for (const std::int64_t size : {0, 1, 7, 1030})
        draws.insert(draws.end(), {rand({size}, {dtype, where}), randn({size}, {dtype, where})});
    }
    draws.insert(draws.end(), {randn({100'003}, {.device = where}), randint(-5, 1LL << 40, {9}, {.device = where}),
                               randperm(300, {.device = where})});
    return draws;
  };
  const auto expected = draw(Device(), 1), actual = draw(device(), 3);
  set_num_threads(threads);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double rounding =
        element_size(expected[i].dtype()) == 2 ? 0x1p-7 : (expected[i].dtype() == DType::f32 ? 2e-6 : 1e-14);
    EXPECT_TRUE(is_close(actual[i], expected[i], device().is_cpu() ? Tolerance{0, 0} : Tolerance{rounding, rounding}))
        << i;
  }
}

TEST_P(Random, StateCanBeSavedAndRestored) {
  const Generator generator(3, device()), other(4, device());
  const Tensor first = rand({5}, {.generator = generator}), state = generator.get_state(),
               second = rand({5}, {.generator = generator});
  EXPECT_EQ(first.device(), device());
  EXPECT_FALSE(equal(first, second));
  other.set_state(state);
  EXPECT_TRUE(equal(rand({5}, {.generator = other}), second));
  manual_seed(3);
  EXPECT_TRUE(equal(rand({5}, {.generator = default_generator(device())}), first));
  EXPECT_REFUSED(generator.set_state(first), "i64 [3]", "f32 [5]");
  EXPECT_REFUSED(rand({1}, {.device = "cpu:1", .generator = generator}), "generator", "cpu:1");
}

/// Kolmogorov and Smirnov's distance, scaled so that it passes 1.95 once in a thousand.
double distance_from(const Tensor& samples, double (*cdf)(double)) {
  auto sorted = samples.to_vector<double>();
  std::sort(sorted.begin(), sorted.end());
  const auto count = static_cast<double>(sorted.size());
  double worst = 0;
  for (std::size_t i = 0; i < sorted.size(); ++i)
    worst = std::max(worst, std::abs(cdf(sorted[i]) - (static_cast<double>(i) + 0.5) / count));
  return worst * std::sqrt(count);
}

TEST_P(Random, SamplesFollowTheirDistributions) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    EXPECT_LT(distance_from(rand({20'000}, {dtype, device()}), [](double x) { return x; }), 1.95);
    const Tensor normal = randn({10'000, 2}, {dtype, device()});
    EXPECT_LT(distance_from(normal, [](double x) { return std::erfc(-x / std::sqrt(2)) / 2; }), 1.95);
    EXPECT_NEAR((normal.select(1, 0) * normal.select(1, 1)).mean().item<double>(), 0, 0.04);
  }
  EXPECT_LT(rand({20'000}, {DType::bf16, device()}).max().item<double>(), 1);
  EXPECT_TRUE(has_values(bernoulli(values({0, 0.25F, 1}).expand({8000, 3})).sum(0), {0, 2000, 8000}, {0.06, 0}));
  const Tensor dice = randint(-1, 3, {20'000}, {.device = device()});
  EXPECT_TRUE(has_values(one_hot(dice + 1, 4).sum(0), {5000, 5000, 5000, 5000}, {0.05, 0}));
  const Tensor order = randperm(1000, {.device = device()});
  EXPECT_TRUE(is_close(sort(order).values, arange(1000)));
  EXPECT_LT((order.cpu() == arange(1000)).sum().item<int>(), 10);
  EXPECT_REFUSED(rand({1}, {.dtype = DType::i32}), "rand", "i32");
  EXPECT_REFUSED(randint(3, 3, {1}), "randint", "3 and 3");
  EXPECT_REFUSED(randint(300, {1}, {.dtype = DType::u8}), "u8", "299");
}

TEST_P(Random, MultinomialFollowsItsWeights) {
  const Tensor weights = values({0, 1, 0, 3, 4, 0});
  EXPECT_TRUE(has_values(one_hot(multinomial(weights, 8000, {.replacement = true}), 6).sum(0),
                         {0, 1000, 0, 3000, 4000, 0}, {0.1, 0}));
  const Tensor draws = multinomial(weights.expand({8000, 6}), 3);
  EXPECT_TRUE(has_values(one_hot(draws, 6).sum({0, 1}), {0, 8000, 0, 8000, 8000, 0}));
  EXPECT_TRUE(has_values(one_hot(draws.select(1, 0), 6).sum(0), {0, 1000, 0, 3000, 4000, 0}, {0.1, 0}));
  EXPECT_REFUSED(multinomial(weights, 7), "7 of 6");
  EXPECT_REFUSED(multinomial(weights, 4).cpu(), "multinomial", "positive");
  EXPECT_REFUSED(multinomial(values({1, -1}), 1).cpu(), "multinomial", "negative");
}

}  // namespace
}  // namespace sheaf::test
