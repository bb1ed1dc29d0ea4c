// Inputs on which libraries like this one have been silently wrong, with the right values.

#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Corners);

using dist::Categorical;
constexpr float inf = INFINITY;

/// The gradient of the sum of `f(x)`.
Tensor slope(const Tensor& at, const std::function<Tensor(const Tensor&)>& f) {
  const Tensor x = at.detach().requires_grad_();
  f(x).sum().backward();
  return x.grad();
}

TEST_P(Corners, ChancesOfZeroGiveNoNan) {
  const Tensor first = scalar(0).to(device());
  EXPECT_TRUE(
      has_values(slope(values({1, 0, -200}), [&](auto& z) { return Categorical(log(softmax(z, 0))).log_prob(first); }),
                 {0.268941, -0.268941, 0}));
  EXPECT_TRUE(
      has_values(slope(values({1, 0, -200}), [&](auto& z) { return Categorical(log(softmax(z, 0))).entropy(); }),
                 {-0.196612, 0.196612, 0}));
  EXPECT_TRUE(
      has_values(slope(values({0, 4}), [](auto& p) { return where(p > 0, p * log(p), 0); }), {0, 1 + std::log(4)}));
  EXPECT_TRUE(has_values(slope(values({0, 0}), [](auto& x) { return sqrt(square(x).sum()); }), {0, 0}));
  EXPECT_TRUE(has_values(kl_divergence(Categorical(values({0, -1e9})), Categorical(values({0, -inf}))), {0}));
  EXPECT_TRUE(has_values(kl_divergence(Categorical(values({0, 0})), Categorical(values({0, -inf}))), {inf}));
}

TEST_P(Corners, LossesTakeMaskedLogits) {
  const Tensor logits = values({0, std::log(3.F), -inf}), chances = values({0.5, 0.5, 0});
  EXPECT_TRUE(has_values(nn::cross_entropy(logits, chances), {0.836988}));
  EXPECT_TRUE(has_values(slope(logits, [&](auto& x) { return nn::cross_entropy(x, chances); }), {-0.25, 0.25, 0}));
  const auto binary = [&](const Tensor& x) {
    return nn::binary_cross_entropy_with_logits(x, values({0, 1}), {nn::Reduction::none});
  };
  EXPECT_TRUE(has_values(binary(values({-inf, inf})), {0, 0}));
  EXPECT_TRUE(has_values(slope(values({-inf, inf}), binary), {0, 0}));
}

TEST_P(Corners, ARowThatIsAllMaskedHasChancesOfZero) {
  const Tensor x = values({0, 0, -inf, -inf}).view({2, 2});
  EXPECT_TRUE(has_values(softmax(x, 1), {0.5, 0.5, 0, 0}));
  EXPECT_TRUE(has_values(log_softmax(x, 1)[1], {-inf, -inf}));
  EXPECT_TRUE(has_values(slope(x, [](auto& y) { return logsumexp(y, 1)[0]; }), {0.5, 0.5, 0, 0}));
  EXPECT_TRUE(has_values(slope(values({-1e9, -1e9}), [](auto& y) { return logsumexp(y, 0); }), {0.5, 0.5}));
  EXPECT_TRUE(has_values(Categorical(x).entropy(), {std::log(2), 0}));
  EXPECT_TRUE(has_values(Categorical(x).log_prob(zeros({2}, here(DType::i64))), {-std::log(2), -inf}));
  EXPECT_TRUE(has_values(softmax(values({inf, 0, inf}), 0), {0.5, 0, 0.5}));
  EXPECT_TRUE(has_values(Categorical(values({0, inf})).sample(), {1}));
}

TEST_P(Corners, ARowWithNoClassCannotBeChosenFrom) {
  for (const Tensor& logits : {values({-inf, -inf}), values({1, NAN}), values({NAN, 1})}) {
    const Categorical rows(stack({values({1, 2}), logits}));
    EXPECT_REFUSED(rows.sample().cpu(), "Categorical", "all are masked, or a logit is NaN");
    EXPECT_REFUSED(rows.greedy().cpu(), "Categorical", "all are masked, or a logit is NaN");
  }
}

TEST_P(Corners, ProductsOverflowOnlyIfTheirValueDoes) {
  const Tensor large = full({63}, 1e30, here()), zero = values({0});
  EXPECT_TRUE(has_values(cumprod(cat({zero, large}), 0), std::vector<double>(64, 0)));
  EXPECT_TRUE(has_values(prod(cat({large, zero})), {0}));
  EXPECT_TRUE(has_values(slope(cat({large, zero, zero}), [](auto& x) { return prod(x); }), std::vector<double>(65, 0)));
  const Tensor up = full({40}, 0x1p100, here());
  EXPECT_TRUE(has_values(prod(cat({up, values({3}), 1 / up})), {3}));
  EXPECT_TRUE(has_values(cumprod(tensor({3., 5., -7.}, here(DType::f64)), 0), {3, 15, -105}, {0, 0}));
}

TEST_P(Corners, AFactorsSlopeIsTheProductOfTheOthers) {
  const auto product = [](auto& x) { return prod(x); };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto slopes = [&](const Tensor& x) { return slope(x.to(dtype), product).to(DType::f32); };
    EXPECT_TRUE(has_values(slopes(values({2, 0, -3})), {0, -6, 0})) << dtype;
    EXPECT_TRUE(has_values(slopes(values({2, -inf, 3})), {-inf, 6, -inf})) << dtype;
    EXPECT_TRUE(has_values(slopes(values({-inf, 0, 3})), {0, -inf, 0})) << dtype;
    EXPECT_TRUE(has_values(slopes(values({2, NAN, 3})), {NAN, 6, NAN})) << dtype;
    EXPECT_TRUE(has_values(slopes(cat({values({-inf}), full({11}, 1e-35, here())}))[1], {-inf})) << dtype;
    EXPECT_TRUE(has_values(slopes(values({0x1p-100, 0x1p-110})), {0x1p-110, 0x1p-100}, {0, 0})) << dtype;
  }
}

TEST_P(Corners, LongProductsComeBackFromEitherEndOfTheRange) {
  for (const auto& [dtype, least] : {std::pair(DType::f32, 0x1p-148), {DType::f64, 0x1p-1072}}) {
    const Tensor down = full({301, 5}, least, here(dtype)), up = full({602, 5}, 1 / std::sqrt(least), here(dtype));
    const Tensor columns = cat({down, full({3, 5}, -3, here(dtype)), up});
    EXPECT_TRUE(has_values(prod(columns, 0), std::vector<double>(5, -27), {0, 0})) << dtype;
    EXPECT_TRUE(has_values(prod(columns.t().contiguous(), 1), std::vector<double>(5, -27), {0, 0})) << dtype;
  }
  EXPECT_TRUE(has_values(prod(arange(12, here(DType::i64)).view({2, 3, 2}) + 1, 1), {15, 48, 693, 960}));
}

TEST_P(Corners, WhatAGradientDoesNotReadMayChange) {
  const Tensor x = ones({1, 2, 3}, here()), reset = zeros({1, 2}, here(DType::boolean));
  const auto check = [&](const nn::Module& layer, const Tensor& y) {
    const std::vector<Tensor> weight = {layer.parameters()[0]};
    const Tensor loss = y.sum(), before = grad({loss}, weight, {.retain_graph = true})[0];
    layer.state_dict().mul_(2);
    reset.fill_(false);
    EXPECT_TRUE(is_close(grad({loss}, weight)[0], before, {0, 0}));
  };
  const nn::LSTM lstm(3, 4, {.device = device()});
  const nn::GRU gru(3, 4, {.device = device()});
  const nn::LayerNorm norm(3, {.device = device()});
  check(lstm, std::get<0>(lstm(x, {}, reset)));
  check(gru, std::get<0>(gru(x, {}, reset)));
  check(norm, norm(cumsum(x, 2)));
}

TEST_P(Corners, AGreedyActionGivesItsScaleAGradientOfZero) {
  const auto greedy = [](auto& scale) { return dist::TanhNormal(ones_like(scale), scale).greedy(); };
  EXPECT_TRUE(has_values(slope(values({1, 2}), greedy), {0, 0}));
}

TEST(LongRows, TakeNoMemoryToFindAPosition) {
  const Tensor x = zeros({5'000'000}, {DType::u8}).index_put_({4'999'998}, 1);
  empty_cache({});
  const auto before = memory_stats({}).reserved_bytes;
  EXPECT_EQ(argmax(x).item<std::int64_t>(), 4'999'998);
  EXPECT_LT(memory_stats({}).reserved_bytes, before + 1'000'000);
}

TEST_P(Corners, SpreadsStayInRangeAndCancel) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const nn::LayerNorm layer(48, {.device = device(), .dtype = dtype});
    for (const double level : {1000.1, 1e30, 3e38}) {
      EXPECT_TRUE(has_values(layer(full({48}, level, here(dtype))), std::vector<double>(48, 0), {0, 0})) << level;
      EXPECT_TRUE(has_values(full({48}, level, here(dtype)).std(), {0}, {0, 0})) << level;
    }
  }
  const Tensor halves = cat({full({500}, 1e37, here()), full({500}, -1e37, here())});
  EXPECT_TRUE(has_values(halves.std(0, {.correction = 0}), {1e37}));
  EXPECT_TRUE(is_close(nn::LayerNorm(1000, {.device = device()})(halves), sign(halves)));
  EXPECT_TRUE(has_values(values({3e38, 3e38}).mean(), {3e38}));
  EXPECT_TRUE(has_values(values({3e-30, 4e-30}).norm(), {5e-30}, {1e-6, 0}));
  EXPECT_TRUE(has_values(values({1e30, 1e30}).norm({.p = 20}), {1e30 * std::pow(2, 0.05)}));
  EXPECT_TRUE(has_values(kl_divergence(dist::Normal(values({0}), 1e-30), dist::Normal(values({0}), 1e30)),
                         {60 * std::log(10) - 0.5}));
  EXPECT_TRUE(has_values(lerp(values({-3e38}), 3e38, 0.5), {0}));

  const Tensor p = values({0, 0}).requires_grad_();
  p.set_grad(values({3e19, 4e19}));
  EXPECT_TRUE(has_values(nn::clip_grad_norm_({p}, 1), {5e19}));
  EXPECT_TRUE(has_values(p.grad(), {0.6, 0.8}));
}

TEST_P(Corners, LongRunsKeepTheirSmallTerms) {
  // A simulated GPU is slow, and shows the same faults at this size.
  const std::int64_t n = device().is_cpu() ? 1'000'000 : 300'000;
  const Tensor tenths = full({n}, 0.1, here()), first = zeros({n}, here(DType::i64));
  const double total = 0.1F * static_cast<double>(n);
  EXPECT_TRUE(has_values(cumsum(tenths, 0)[-1], {total}, {1e-7}));
  EXPECT_TRUE(has_values(scatter_add(values({0}), 0, first, tenths), {total}, {1e-7}));
  EXPECT_TRUE(
      has_values(gae(tenths, tenths * 0, tenths * 0, first > 0, first > 0, {1, 1}).advantage[0], {total}, {1e-7}));
  EXPECT_TRUE(has_values(Categorical(cat({values({0}), tenths - 18})).log_prob(first[0]),
                         {-std::log1p(static_cast<double>(n) * std::exp(-17.9))}, {1e-4}));
  const Tensor sums = cumsum(rand({n}, {.device = device()}).pow(8), 0);
  EXPECT_TRUE(all(sums[Slice(1, none)] >= sums[Slice(0, -1)]).item<bool>());
  // cuBLAS has its own order.
  if (device().is_cuda()) return;
  EXPECT_TRUE(has_values(matmul(tenths, ones({n})), {total}, {3e-5}));
  EXPECT_TRUE(has_values(matmul(ones({n, 2}).t(), tenths.view({n, 1}).repeat({1, 2})), std::vector(4, total), {3e-5}));
}

TEST_P(Corners, ARuleMayWriteToItsGradientAndToItsResult) {
  using Tensors = Function::Tensors;
  const auto copy = [](const Tensors& in, Tensors& /*saved*/) { return Tensors{in[0].clone()}; };
  const Function reverse = {"reverse", copy,
                            [](const Tensors& grads, const Tensors& /*saved*/) { return Tensors{grads[0].mul_(-1)}; }};
  const Tensor a = values({1}).requires_grad_(), b = values({1}).requires_grad_(), c = b * 1, seed = values({1});
  (reverse({a})[0] + c).backward(seed);
  EXPECT_TRUE(has_values(cat({a.grad(), b.grad(), seed}), {-1, 1, 1}));

  const Tensor scratch = values({0});
  const Function reusing = {"reusing", copy, [&](const Tensors& grads, const Tensors& /*saved*/) {
                              return Tensors{scratch.copy_(grads[0])};
                            }};
  EXPECT_TRUE(has_values(slope(values({1}),
                               [&](const Tensor& x) {
                                 const Tensor y = x * 1;
                                 return reusing({y})[0] * 2 + reusing({y})[0] * 3;
                               }),
                         {5}));
}

TEST_P(Corners, ASeedMayBeALeafsGradient) {
  const Tensor a = values({0}).requires_grad_(), b = values({0}).requires_grad_();
  a.set_grad(values({2}));
  b.set_grad(values({6}));
  backward({a * 1, b * 1}, {b.grad(), a.grad()});
  EXPECT_TRUE(has_values(cat({a.grad(), b.grad()}), {8, 8}));
}

TEST_P(Corners, NothingOverflowsOnTheWayToAFiniteResult) {
  EXPECT_TRUE(has_values(slope(values({-1e9}), [](auto& x) { return sqrt(sigmoid(x)) + sqrt(softplus(x)); }), {0}));
  EXPECT_TRUE(has_values(slope(values({1e-30}), [](auto& x) { return 1 / x * 1e-30; }), {-1e30}));
  EXPECT_TRUE(has_values(slope(full({2}, 1e160, here(DType::f64)), [](auto& x) { return prod(x); }), {1e160, 1e160}));
  EXPECT_TRUE(has_values(nn::smooth_l1_loss(values({1e30}), values({0}), {.beta = 1e10}), {1e30}));
  const Tensor halves = values({256, 0, 0, 0}).to(DType::f16);
  EXPECT_TRUE(has_values(nn::mse_loss(halves, halves * 0), {16384}));
  const nn::RunningNorm normalizer({1}, {.device = device()});
  normalizer.update(values({1e30, -1e30}).view({2, 1}));
  EXPECT_TRUE(has_values(normalizer(values({1e30})), {1}));
  const Tensor tiny = full({1}, 0x1p-14, here(DType::bf16));
  EXPECT_TRUE(
      has_values(kl_divergence(dist::Normal(0, tiny * 1.5), dist::Normal(0, tiny)), {0.625 - std::log(1.5)}, {0x1p-8}));
}

TEST_P(Corners, ANumberMustFitASmallIntegerWhereWrappingWouldMislead) {
  const Tensor x = tensor({3, 100}, here(DType::u8));
  EXPECT_REFUSED(x % -2, "remainder", "-2 does not fit u8");
  EXPECT_REFUSED(x < 300, "lt", "300 does not fit u8");
  EXPECT_REFUSED(floor_divide(300, x), "floor_divide", "300");
  EXPECT_REFUSED(clamp_min(x, 300), "clamp_min", "300");
  EXPECT_REFUSED(where(x > 3, x, -1), "where", "-1");
  EXPECT_REFUSED(x.to(DType::i32) >= (std::int64_t{1} << 32), "does not fit i32");
  EXPECT_REFUSED((x < scalar(300).to(device())).cpu(), "lt: 300 does not fit");
  EXPECT_TRUE(has_values(clamp(x, -2, 300), {3, 100}));
  EXPECT_TRUE(has_values(x + 300, {47, 144}));
  EXPECT_TRUE(has_values(x == 259, {0, 0}));
}

TEST_P(Corners, AScalarOnTheCpuGoesAnywhere) {
  const Tensor half = scalar(0.5F), x = values({0.25, 0.5});
  EXPECT_TRUE(has_values(nn::mse_loss(x[0], half), {0.0625}));
  EXPECT_TRUE(has_values(scatter(x, 0, tensor({0}), half), {0.5, 0.5}));
  EXPECT_TRUE(is_close(dist::TanhNormal(x, 1, {.high = scalar(2.F)}).log_prob(half),
                       dist::TanhNormal(x, 1, {.high = 2}).log_prob(half.to(device()))));
  EXPECT_EQ(logaddexp(x, scalar(0.5)).dtype(), DType::f32);
  // It is rounded to the other operand's type, wherever it is.
  for (const Device where : {Device(), device()})
    EXPECT_TRUE(has_values(full({1}, 0.1, here(DType::f16)) == scalar(0.1F).to(where), {1}));
}

TEST_P(Corners, RecordedWritesAndMasksTakeMemoryInProportion) {
  const auto memory_for = [&](const std::function<void()>& work) {
    empty_cache(device());
    const auto before = memory_stats(device()).reserved_bytes;
    work();
    return memory_stats(device()).reserved_bytes - before;
  };
  constexpr std::size_t mebibyte = 1 << 20;
  const Tensor row = ones({256}, here()).requires_grad_();
  // A copy of the whole for each row would be 160 MiB.
  EXPECT_LT(memory_for([&] {
              const Tensor a = zeros({400, 256}, here());
              for (int i = 0; i < 400; ++i) {
                const Tensor next = i > 0 ? row + a[i - 1] : row;
                a.index_put_({i}, next);
              }
              Tensor total = a[0].sum();
              for (int i = 1; i < 400; ++i) total = total + a[i].sum();
              total.backward();
            }),
            32 * mebibyte);
  EXPECT_TRUE(has_values(row.grad(), std::vector<double>(256, 400 * 401 / 2.0)));

  EXPECT_LT(memory_for([&] {
              const Tensor a = row.expand({300, 256}) * 1;
              std::vector<Tensor> columns(256);
              for (int i = 0; i < 256; ++i) columns[i] = a.t()[i].sum();
              const auto grads = grad({stack(columns).sum() + a[0].sum()}, {a, row});
              EXPECT_TRUE(has_values(cat({grads[0][{Slice(0, 2), 0}], grads[1][Slice(0, 1)]}), {2, 1, 301}));
            }),
            32 * mebibyte);

  const std::int64_t n = device().is_cpu() ? 1 << 24 : (1 << 20) + 9;
  const Tensor mask = zeros({n}, here(DType::boolean)).index_put_({tensor({5, -2})}, true);
  EXPECT_LT(memory_for([&] {
              EXPECT_TRUE(has_values(nonzero(mask), {5, static_cast<double>(n - 2)}, {0, 0}));
            }),
            64 * mebibyte);
}

}  // namespace
}  // namespace sheaf::test
