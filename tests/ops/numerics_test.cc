#include <sheaf/sheaf.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Numerics);

constexpr double inf = std::numeric_limits<double>::infinity(), nan = std::numeric_limits<double>::quiet_NaN();

struct FastFunction {
  const char* name;
  Tensor (*op)(const Tensor&);
  long double (*exact)(long double);
  /// The most ulp on a GPU, in f32 and in f64.
  double on_gpu[2];
};

// The CUDA Programming Guide counts each function's error from the rounded result, so its figure grows by a half here.
// An error of k ulp in an intermediate value is at most 2 k ulp of a result that is no more sensitive than linearly.
// With E for exp's bound, e / (1 + e) is thus within 2 (E + 0.5) + 0.5, and max(x, 0) + log1p(e) within 2 E + 2.
const FastFunction fast_functions[] = {
    {"exp", exp, [](long double x) { return std::exp(x); }, {2.5, 1.5}},
    {"expm1", expm1, [](long double x) { return std::expm1(x); }, {1.5, 1.5}},
    {"log", log, [](long double x) { return std::log(x); }, {1.5, 1.5}},
    {"log1p", log1p, [](long double x) { return std::log1p(x); }, {1.5, 1.5}},
    {"tanh", tanh, [](long double x) { return std::tanh(x); }, {2.5, 1.5}},
    {"sigmoid", sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, {6.5, 4.5}},
    {"softplus", softplus, [](long double x) { return std::max(x, 0.L) + std::log1p(std::exp(-std::abs(x))); }, {7, 5}},
    {"logsigmoid",
     logsigmoid,
     [](long double x) { return std::min(x, 0.L) - std::log1p(std::exp(-std::abs(x))); },
     {7, 5}},
    {"log2", log2, [](long double x) { return std::log2(x); }, {1.5, 1.5}},
    {"log10", log10, [](long double x) { return std::log10(x); }, {2.5, 1.5}},
    {"sin", sin, [](long double x) { return std::sin(x); }, {2.5, 2.5}},
    {"cos", cos, [](long double x) { return std::cos(x); }, {2.5, 2.5}},
    {"tan", tan, [](long double x) { return std::tan(x); }, {4.5, 2.5}},
    {"erf", erf, [](long double x) { return std::erf(x); }, {2.5, 2.5}},
    {"atan", atan, [](long double x) { return std::atan(x); }, {3.5, 2.5}},
    // These three round their argument first, which adds up to 3 ulp.
    {"asin", asin, [](long double x) { return std::asin(x); }, {6.5, 5.5}},
    {"acos", acos, [](long double x) { return std::acos(x); }, {6.5, 5.5}},
    {"atanh", atanh, [](long double x) { return std::atanh(x); }, {4.5, 4.5}},
};

/// Every exponent with both signs, and then densely where the functions bend, underflow and cross zero.
template <class T>
std::vector<T> sweep() {
  using Limits = std::numeric_limits<T>;
  const RandomOptions options = {.dtype = DType::f64, .generator = Generator(1)};
  const auto uniform = [&](double low, double high) { return lerp(low, high, rand({8000}, options)); };
  const Tensor magnitudes = pow(2, uniform(Limits::min_exponent - Limits::digits, Limits::max_exponent));
  const double reach = sizeof(T) == 4 ? 110 : 760;
  return cat({magnitudes, -magnitudes, uniform(-2, 2), uniform(-25, 25), uniform(-reach, reach),
              round(uniform(-7e4, 7e4)) * (std::numbers::pi / 2)})
      .template to_vector<T>();
}

template <class T>
long double ulps_off(T actual, long double exact) {
  const T rounded = static_cast<T>(exact), size = std::abs(rounded);
  if (actual == rounded || (std::isnan(actual) && std::isnan(rounded))) return 0;
  return std::abs(actual - exact) / (std::nextafter(size, std::numeric_limits<T>::infinity()) - size);
}

template <class T>
void expect_within_bounds(Device device) {
  // A simulated GPU computes with the host's functions.
  const bool is_host = device.is_cpu() || SHEAF_GPUS_ARE_SIMULATED;
  const std::vector<T> inputs = sweep<T>();
  const Tensor x = tensor(inputs, {.device = device});
  for (const FastFunction& function : fast_functions) {
    const auto outputs = function.op(x).template to_vector<T>();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_LE(ulps_off(outputs[i], function.exact(inputs[i])), is_host ? 4 : function.on_gpu[sizeof(T) == 8])
          << function.name << " of " << inputs[i];
    }
  }

  // Every pairing of sizes, with whole and other partners.
  const Tensor y = cat({flip(x, 0), roll(x, 8000, 0), round(roll(x, -24000, 0) / 4)}), again = repeat(x, {3});
  const auto partners = y.to_vector<T>(), powers = pow(again, y).template to_vector<T>(),
             angles = atan2(again, y).template to_vector<T>(), rests = remainder(again, y).template to_vector<T>(),
             units = gelu(x).template to_vector<T>();
  for (std::size_t i = 0; i < partners.size(); ++i) {
    const T a = inputs[i % inputs.size()], b = partners[i], rest = std::fmod(a, b);
    ASSERT_LE(ulps_off(powers[i], std::pow<long double>(a, b)), is_host ? 3 : 4.5) << "pow of " << a << ", " << b;
    ASSERT_LE(ulps_off(angles[i], std::atan2<long double>(a, b)), 4) << "atan2 of " << a << ", " << b;
    ASSERT_EQ(ulps_off(rests[i], rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest), 0) << a << " % " << b;
  }
  // In the left tail, the rounding of the argument counts x^2 times over.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const long double a = inputs[i], chance = std::erfc(-a / std::sqrt(2.L)) / 2;
    if (chance < std::numeric_limits<T>::min()) continue;
    ASSERT_LE(ulps_off(units[i], a * chance), (is_host ? 8 : 12) + (a < 0 ? 2 * a * a : 0)) << "gelu of " << a;
  }
}

TEST_P(Numerics, FastFunctionsStayWithinTheirBounds) {
  const auto check = [] {
    expect_within_bounds<float>(device());
    expect_within_bounds<double>(device());
  };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST_P(Numerics, SpecialValuesInTheBodyAndInTheTail) {
  const struct {
    Tensor (*op)(const Tensor&);
    double x, y;
  } rows[] = {{exp, 1000, inf},  {exp, -1000, 0},      {exp, nan, nan},     {exp, -inf, 0},       {log, 0, -inf},
              {log, -1, nan},    {log, inf, inf},      {log, nan, nan},     {log1p, -1, -inf},    {log1p, inf, inf},
              {expm1, -inf, -1}, {expm1, inf, inf},    {tanh, -inf, -1},    {tanh, nan, nan},     {sigmoid, -inf, 0},
              {sigmoid, inf, 1}, {softplus, inf, inf}, {softplus, -inf, 0}, {softplus, nan, nan}, {relu, nan, nan},
              {round, 2.5, 2},   {round, -0.5, 0},     {floor, inf, inf},   {ceil, nan, nan},     {isfinite, inf, 0},
              {sin, inf, nan},   {cos, nan, nan},      {cos, 0, 1},         {tan, -inf, nan},     {erf, -inf, -1},
              {erf, nan, nan},   {gelu, -inf, 0},      {gelu, inf, inf},    {gelu, nan, nan},     {atan, nan, nan},
              {atanh, -1, -inf}, {atanh, 2, nan},      {asin, 2, nan},      {acos, 1, 0},         {log2, 0, -inf},
              {log10, -1, nan},  {isinf, -inf, 1},     {isinf, nan, 0},     {trunc, -2.5, -2},    {logsigmoid, inf, 0}};
  const auto check = [&] {
    for (const auto& row : rows) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        EXPECT_TRUE(has_values(row.op(full({35}, row.x, here(dtype))), std::vector(35, row.y)))
            << "row " << &row - rows;
      }
    }
  };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST_P(Numerics, NanSpreadsThroughSelections) {
  const Tensor x = values({NAN, 1, -INFINITY});
  EXPECT_TRUE(has_values(maximum(x, 0), {nan, 1, 0}));
  EXPECT_TRUE(has_values(minimum(0, x), {nan, 0, -inf}));
  EXPECT_TRUE(has_values(clamp(x, -1, 0), {nan, 0, -1}));
  EXPECT_TRUE(has_values(x != x, {1, 0, 0}));
  for (const std::int64_t size : {3, 100, 70'001}) {
    const Tensor y = zeros({size}, here()).index_put_({size / 2}, nan);
    EXPECT_TRUE(has_values(stack({y.max(), y.min()}), {nan, nan}));
    EXPECT_EQ(y.argmin().item<std::int64_t>(), size / 2);
    EXPECT_TRUE(has_values(full({size}, -inf, here()).max(), {-inf}));
  }
  EXPECT_TRUE(has_values(argsort(values({-NAN, INFINITY, 0.F, -0.F, -1})), {4, 2, 3, 1, 0}));
  EXPECT_TRUE(has_values(logsumexp(full({2}, -inf, here()), 0), {-inf}));
  EXPECT_TRUE(has_values(softmax(values({1000, 1000, -INFINITY}), 0), {0.5, 0.5, 0}));
}

TEST_P(Numerics, GradientsAtKinks) {
  const auto gradient = [](const Tensor& x, const std::function<Tensor(const Tensor&)>& f) {
    return grad({f(x.requires_grad_()).sum()}, {x})[0];
  };
  EXPECT_TRUE(has_values(gradient(values({-2, -1, 0, 1, 2}), [](const Tensor& x) { return clamp(x, -1, 1); }),
                         {0, 1, 1, 1, 0}));
  EXPECT_TRUE(has_values(gradient(values({0}), [](const Tensor& x) { return relu(x) + abs(x); }), {0}));
  EXPECT_TRUE(has_values(gradient(values({1}), [](const Tensor& x) { return maximum(x, 1); }), {0.5}));
  EXPECT_TRUE(has_values(gradient(values({3, 1, 3}), [](const Tensor& x) { return x.max(); }), {0.5, 0, 0.5}));
  EXPECT_TRUE(has_values(values({2, 2, 2}).std(), {0}));
  EXPECT_TRUE(has_values(gradient(values({2, 2, 2}), [](const Tensor& x) { return x.std(); }), {0, 0, 0}));
  EXPECT_TRUE(has_values(gradient(values({0, 0}), [](const Tensor& x) { return x.norm(); }), {0, 0}));
}

TEST_P(Numerics, IntegersAreExactAndWrap) {
  constexpr std::int64_t large = (std::int64_t{1} << 62) + 1, lowest = std::numeric_limits<std::int64_t>::min();
  const auto of = [](std::initializer_list<std::int64_t> list) { return tensor(list, here(DType::i64)); };
  EXPECT_EQ((of({large}) + 2).item<std::int64_t>(), large + 2);
  EXPECT_EQ((of({large}) * 4).item<std::int64_t>(), 4);
  EXPECT_EQ(of({large, -1, 3}).sum().item<std::int64_t>(), large + 2);
  EXPECT_TRUE(has_values(full({1}, 200, here(DType::u8)) + 100, {44}));
  EXPECT_TRUE(has_values(floor_divide(of({7, -7, 7, 7}), of({2, 2, -2, 0})), {3, -4, -4, 0}));
  EXPECT_TRUE(has_values(of({7, -7, 7, 7, lowest}) % of({2, 2, -2, 0, -1}), {1, 1, -1, 0, 0}));
  EXPECT_TRUE(has_values(pow(of({-3, 2, -1}), of({3, -1, -3})), {-27, 0, -1}));
  EXPECT_TRUE(has_values(clamp(abs(-of({-5, 1})), 2, 4) + round(sign(of({-9, 0}))), {3, 2}));
  EXPECT_REFUSED(pow(of({2}), -1), "pow", "-1");
}

TEST_P(Numerics, LogarithmsOfPowersAreWhole) {
  EXPECT_TRUE(has_values(floor(log2(values({8192, 0x1p-20F}))), {13, -20}));
  EXPECT_TRUE(has_values(floor(log10(tensor({1000.0, 1e15}, here(DType::f64)))), {3, 15}));
}

TEST(CpuTargets, ExactPowersComeOutExact) {
  for_each_instruction_set([] {
    for (const auto& [dtype, limit] : {std::pair(DType::f32, 0x1p24), {DType::f64, 0x1p53}}) {
      std::vector<double> bases, exponents, powers, tens;
      for (int base = -300; base <= 300; ++base) {
        for (double exponent = 0, power = 1; std::abs(power) <= limit && exponent < 60; ++exponent, power *= base) {
          bases.push_back(base), exponents.push_back(exponent), powers.push_back(power);
          if (base == 10) tens.push_back(power);
        }
      }
      const auto of = [&, dtype = dtype](const std::vector<double>& list) { return tensor(list, {.dtype = dtype}); };
      EXPECT_TRUE(has_values(pow(of(bases), of(exponents)), powers, {0, 0}));
      EXPECT_TRUE(is_close(log10(of(tens)), arange(std::ssize(tens)), {0, 0}));
    }
  });
}

TEST_P(Numerics, TwoArgumentsAtZerosAndInfinities) {
  const double corners[] = {0., -0., 1, -1, 2, -3, 0.5, -2.5, 7, inf, -inf, nan};
  std::vector<double> a, b, powers, angles;
  for (const double x : corners) {
    for (const double y : corners)
      a.push_back(x), b.push_back(y), powers.push_back(std::pow(x, y)), angles.push_back(std::atan2(x, y));
  }
  const auto check = [&] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      EXPECT_TRUE(has_values(pow(tensor(a, here(dtype)), tensor(b, here(dtype))), powers));
      EXPECT_TRUE(has_values(atan2(tensor(a, here(dtype)), tensor(b, here(dtype))), angles));
    }
  };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST_P(Numerics, LongSumsStayAccurate) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    EXPECT_TRUE(
        has_values(zeros({1}, here(dtype)).index_put_({zeros({4096}, {.dtype = DType::i64})}, 1, true), {4096}));
  }
  EXPECT_TRUE(has_values(full({1'000'003}, 0.1, here()).mean(), {0.1}, {2e-6, 0}));
  EXPECT_TRUE(has_values(full({100'003, 3}, 0.1, here()).mean(0), {0.1, 0.1, 0.1}, {4e-6, 0}));
  EXPECT_TRUE(has_values(full({70'000}, 1, here(DType::f16)).mean(), {1}));
  EXPECT_TRUE(has_values((values({1, 2, 3}) + 1e6).var(), {1}));
  EXPECT_TRUE(
      is_close(ones({2, 3001, 2}, here(DType::i32)).cumsum(1), arange(1, 3002).view({-1, 1}).expand({2, -1, 2})));
}

TEST_P(Numerics, MasksAreCountedAtAnyLength) {
  for (const int length : {255, 1024, 1025, 70'001}) {
    const Tensor places = arange(length, {.device = device()}), masks = stack({places >= 0, places % 3 == 2});
    EXPECT_EQ(sum(masks, 1).to_vector<int>(), (std::vector{length, length / 3}));
    EXPECT_EQ(sum(masks).item<int>(), length + length / 3);
  }
}

TEST_P(Numerics, ReductionsHoldAcrossShapes) {
  for (const Shape& shape : {Shape{3, 700, 1}, Shape{1, 300, 45}, Shape{2, 5, 600}, Shape{700, 3, 1},
                             Shape{2, 40'000, 1}, Shape{2, 1001, 3}, Shape{90, 3, 5}}) {
    const Tensor x = randint(-50, 50, shape);
    const auto all = x.to_vector<double>();
    std::vector<double> sums(static_cast<std::size_t>(shape[0] * shape[2])), peaks(sums.size(), -inf),
        places(sums.size());
    for (std::int64_t i = 0; i < x.numel(); ++i) {
      const auto at = static_cast<std::size_t>(i / (shape[1] * shape[2]) * shape[2] + i % shape[2]);
      const double value = all[static_cast<std::size_t>(i)];
      sums[at] += value;
      if (value > peaks[at])
        std::tie(peaks[at], places[at]) = std::pair(value, static_cast<double>(i / shape[2] % shape[1]));
    }
    for (const DType dtype : {DType::i32, DType::f32, DType::f64}) {
      const Tensor y = x.to(device(), dtype);
      EXPECT_TRUE(has_values(y.sum(1), sums, {0, 0})) << shape << dtype;
      EXPECT_TRUE(has_values(y.amax(1), peaks, {0, 0})) << shape << dtype;
      EXPECT_TRUE(has_values(y.argmax(1), places, {0, 0})) << shape << dtype;
      const Tensor turned = y.permute({2, 1, 0}).contiguous().permute({2, 1, 0});
      EXPECT_TRUE(has_values(turned.sum(1), sums, {0, 0})) << shape << dtype;
      EXPECT_TRUE(has_values(turned.argmax(1), places, {0, 0})) << shape << dtype;
      EXPECT_TRUE(is_close(y.sum({0, 2}), y.sum(2).sum(0), {0, 0})) << shape << dtype;
    }
  }
}

TEST_P(Numerics, LongRowsSortStably) {
  for (const std::int64_t length : {5, 64, 65, 511, 5000}) {
    // Evenly spread, with many ties, and bunched between two outliers.
    const Tensor even = randn({length}), tied = randint(-9, 9, {length}), bunched = randn({length}) * 1e-20;
    bunched.index_put_({tensor({3, 4})}, tensor({-INFINITY, 1e30F}));
    for (const Tensor& keys : {even, tied, tied * (INT64_MAX / 9), bunched}) {
      for (const bool descending : {false, true}) {
        const auto numbers = keys.to_vector<double>();
        auto expected = arange(length).to_vector<double>();
        std::stable_sort(expected.begin(), expected.end(), [&](double a, double b) {
          return numbers[static_cast<std::size_t>(descending ? b : a)] <
                 numbers[static_cast<std::size_t>(descending ? a : b)];
        });
        EXPECT_TRUE(has_values(argsort(keys.to(device()), 0, {descending}), expected, {0, 0})) << length << descending;
        for (const std::int64_t k : {std::int64_t{1}, std::int64_t{2}, length / 9, length / 2}) {
          const Tensor best = topk(keys.to(device()), k, 0, {.largest = descending}).indices;
          EXPECT_TRUE(has_values(best, {expected.begin(), expected.begin() + k}, {0, 0})) << length << ' ' << k;
        }
      }
    }
  }
}

TEST_P(Numerics, GaeStopsAtTheEndOfAnEpisode) {
  const Tensor reward = ones({4}, here()), value = values({2, 2, 10, 10}), next = values({2, 4, 10, 6});
  const Tensor at_1 = values({0, 1, 0, 0}) > 0, never = zeros_like(at_1);
  const GaeOptions halves = {.gamma = 0.5, .lmbda = 0.5};
  EXPECT_TRUE(has_values(gae(reward, value, next, at_1, never, halves).advantage, {0.25, 1, -5.5, -6}));
  EXPECT_TRUE(has_values(gae(reward, value, next, at_1, at_1, halves).advantage, {-0.25, -1, -5.5, -6}));
  EXPECT_TRUE(has_values(gae(reward, value, next, at_1, at_1, halves).value_target, {1.75, 1, 4.5, 4}));
  EXPECT_REFUSED(gae(reward.unsqueeze(1), value, next, at_1, never), "reward", "[4, 1]", "[4]");
  const Tensor table = value.view({2, 2});
  EXPECT_REFUSED(gae(table, table, table, table > 0, table > 0), "time_dim");
}

}  // namespace
}  // namespace sheaf::test
