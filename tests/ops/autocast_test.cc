#include <algorithm>
#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Autocasts);

TEST_P(Autocasts, ChooseEachOpsType) {
  const Tensor x = rand({2, 2, 4}, {.device = device()}), w = rand({4, 4}, {.device = device()}),
               half = x.to(DType::bf16);
  const nn::Sequential network{nn::Linear(4, 4), nn::ReLU()};
  const nn::LSTM lstm(4, 4, {.device = device()});
  const nn::MultiheadAttention attention(4, 2, {.device = device()});
  network.to(device());
  const Autocast autocast;
  const Tensors low = {linear(x, w),
                       matmul(x, w),
                       matmul(half, w),
                       baddbmm(x[0][0][0], x, x.mT()),
                       conv1d(x, x),
                       conv_transpose1d(x, x),
                       einsum("bij,jk", x, w),
                       scaled_dot_product_attention(x, half, x),
                       attention(x, x, x),
                       network(x),
                       std::get<0>(lstm(x)),
                       relu(half),
                       tanh(half),
                       half + 1,
                       half.mean(),
                       max_pool1d(half, 2),
                       nn::BatchNorm1d(2, {.device = device()})(half),
                       half.clone().exp_()};
  for (std::size_t i = 0; i < low.size(); ++i) EXPECT_EQ(low[i].dtype(), DType::bf16) << i;
  const Tensors wide = {exp(half),
                        dot(w[0], w[1]),
                        dot(half[0][0], w[1]),
                        scatter_add(half, 0, (x > 2).to(DType::i64), x),
                        gae(x, half, half, x > 2, x > 2, {.time_dim = 0}).advantage,
                        log(half),
                        softplus(half),
                        pow(half, 2),
                        pow(half, 0.5),
                        pow(half, 1.5),
                        rsqrt(half),
                        sum(half),
                        prod(half),
                        cumsum(half, 0),
                        norm(half),
                        normalize(half),
                        softmax(half, 0),
                        log_softmax(half, 0),
                        logsumexp(half, 0),
                        nn::mse_loss(half, half),
                        nn::cross_entropy(half, half),
                        nn::LayerNorm(4, {.device = device()})(half),
                        nn::RMSNorm(4, {.device = device()})(half),
                        nn::GroupNorm(1, 2, {.device = device()})(half),
                        dist::Normal(half, half).log_prob(half),
                        dist::Categorical(half).entropy(),
                        std::get<1>(nn::NormalParamExtractor()(half)),
                        half + x,
                        relu(x)};
  for (std::size_t i = 0; i < wide.size(); ++i) EXPECT_EQ(wide[i].dtype(), DType::f32) << i;
  EXPECT_EQ(matmul(x.to(DType::f64), w.to(DType::f64)).dtype(), DType::f64);
}

TEST_P(Autocasts, NestAndEnd) {
  const Tensor x = ones({2, 2}, here());
  {
    const Autocast outer(DType::f16);
    {
      const Autocast off(DType::f32);
      EXPECT_FALSE(is_autocast_enabled());
      EXPECT_EQ(matmul(x, x).dtype(), DType::f32);
    }
    EXPECT_REFUSED(Autocast(DType::i64), "bf16 or f16", "i64");
    EXPECT_EQ(matmul(x, x).dtype(), DType::f16);
  }
  EXPECT_EQ(matmul(x, x).dtype(), DType::f32);
}

// The backward pass runs inside the scope too, and must not follow it.
TEST_P(Autocasts, KeepTheWholeTableNearF32) {
  for (const Case& row : all_cases()) {
    SCOPED_TRACE(row.name);
    const Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f32);
    const Outcome exact = run(row, inputs);
    const Autocast autocast(DType::f16);
    const Outcome mixed = run(row, inputs);
    for (const auto part : {&Outcome::outputs, &Outcome::grads}) {
      for (std::size_t i = 0; i < (exact.*part).size(); ++i) {
        const Tensor expected = (exact.*part)[i].to(DType::f64);
        const double scale = expected.numel() > 0 ? std::max(1.0, nan_to_num(expected).abs().max().item<double>()) : 1;
        EXPECT_TRUE(is_close((mixed.*part)[i], expected, {0, 8 * 0x1p-11 * scale})) << i;
      }
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(mixed.grads[i].dtype(), inputs[i].dtype());
  }
}

TEST_P(Autocasts, GetARecordingOfTheirOwn) {
  const nn::Linear layer(4, 4, {.device = device()});
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", layer(td["x"])); }, {.replay_on_cpu = true});
  const Tensor x = randn({3, 4}, {.device = device()});
  for (int call = 0; call < 12; ++call) {
    const Autocast autocast(call % 2 == 0 ? DType::bf16 : DType::f32);
    const Tensor y = step(TensorDict({{"x", x}}, {3}))["y"];
    EXPECT_EQ(y.dtype(), call % 2 == 0 ? DType::bf16 : DType::f32);
    EXPECT_TRUE(is_close(y, layer(x)));
    nn::init::normal_(layer.weight);
  }
  EXPECT_GE(step.replays(), 6);
}

TEST_P(Autocasts, ReachReplicas) {
  const std::vector<Device> both = devices(2);
  if (both.empty()) GTEST_SKIP() << "needs two devices";
  const nn::Linear layer(4, 4, {.device = both[0]});
  const Tensor x = randn({6, 4}, {.device = both[0]});
  for (const auto& capture : {std::optional<CaptureOptions>(), std::optional(CaptureOptions{.replay_on_cpu = true})}) {
    const parallel::DataParallel replicas(layer, both, {.capture = capture});
    for (int call = 0; call < 8; ++call) {
      const Autocast autocast(call < 5 ? DType::bf16 : DType::f32);
      const Tensor y = replicas(x);
      EXPECT_EQ(y.dtype(), call < 5 ? DType::bf16 : DType::f32);
      EXPECT_TRUE(is_close(y, layer(x), {0x1p-7, 1e-6}));
      layer.zero_grad();
      y.sum().backward();
      EXPECT_TRUE(has_values(layer.bias.grad(), {6, 6, 6, 6}));
    }
  }
}

}  // namespace
}  // namespace sheaf::test
