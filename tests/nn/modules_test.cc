#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Modules);

struct Tied : nn::Module {
  nn::Linear a{1, 1, {.bias = false}}, b = a;
  Tensor count = zeros({});

  void members(nn::Members& member) override {
    member("a", a);
    member("b", b);
    member("count", count);
  }
  Tensor operator()(const Tensor& x) const { return b(a(x)); }
};

nn::Sequential nested() { return {nn::Sequential{nn::Linear(3, 4), nn::Tanh()}, nn::Tanh(), nn::Linear(4, 2)}; }

TEST(ModuleTrees, HavePyTorchsNames) {
  EXPECT_EQ(nested().state_dict().keys(), Keys({"0.0.weight", "0.0.bias", "2.weight", "2.bias"}));
  EXPECT_EQ(nn::GRU(1, 1).state_dict().keys(), Keys({"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"}));
  EXPECT_EQ(nn::TensorDictSequential(nn::TensorDictModule(nn::Linear(1, 1), {"x"}, {"y"})).state_dict().keys(),
            Keys({"module.0.module.weight", "module.0.module.bias"}));
  EXPECT_EQ(Tied().state_dict().keys(), Keys({"a.weight", "b.weight", "count"}));
  EXPECT_EQ(Tied().named_parameters().keys(), Keys({"a.weight"}));
  EXPECT_EQ(Tied().buffers().size(), 1U);
  EXPECT_EQ(
      to_string(nested()),
      "Sequential\n  0: Sequential\n    0: Linear(3, 4)\n    1: Tanh\n  1: Tanh\n  2: Linear(4, 2)\n26 parameters");
}

TEST_P(Modules, AFailedLoadNamesTheKeysAndChangesNothing) {
  const nn::Sequential network = nested();
  network.to(device());
  const TensorDict before = network.state_dict().clone();
  TensorDict state = nested().state_dict();
  TensorDict renamed = state;
  EXPECT_REFUSED(network.load_state_dict(renamed.rename_key_("2.bias", "3.bias")), "missing keys: \"2.bias\"",
                 "extra keys: \"3.bias\"");
  state.set("2.bias", zeros({3}));
  EXPECT_REFUSED(network.load_state_dict(state), "2.bias", "[2]", "[3]");
  EXPECT_EQ(Value(network.state_dict()), before);
  network.load_state_dict(state.exclude({"2.bias"}).to(DType::f64), {.strict = false});
  EXPECT_TRUE(is_close(network.at<nn::Linear>(-1).weight, state["2.weight"]));
}

TEST_P(Modules, CopiesShareAndClonesDoNot) {
  Tied source;
  nn::init::ones_(source.a.weight);
  const nn::Sequential by_value{source}, by_reference{std::ref(source)};
  const Tied twin = nn::clone(source);
  const nn::Sequential twin_of_reference = nn::clone(by_reference);
  nn::init::constant_(source.a.weight, 5);
  source.to(device());
  source.eval();

  EXPECT_TRUE(has_values(by_value(values({1})), {25}));
  EXPECT_FALSE(by_value.at<Tied>(0).b.is_training());
  EXPECT_EQ(&by_reference.at<Tied>(0), &source);
  EXPECT_TRUE(has_values(twin(ones({1})), {1}) && has_values(twin_of_reference(ones({1})), {1}));
  EXPECT_TRUE(twin.a.weight.is_same(twin.b.weight) && twin.is_training() && twin.a.weight.requires_grad());
  EXPECT_EQ(twin.parameters().size(), 1U);
  EXPECT_REFUSED(nn::clone<nn::Module>(source), "Tied", "base class");

  struct Pointing : nn::Module {
    std::shared_ptr<nn::Linear> child = std::make_shared<nn::Linear>(1, 1);
    void members(nn::Members& member) override { member("child", *child); }
  } pointing;
  const Tensor weight = pointing.child->weight;
  EXPECT_REFUSED(nn::clone(pointing), "child", "by value");
  EXPECT_TRUE(pointing.child->weight.is_same(weight));
}

TEST_P(Modules, OptimizersAndGradientsFollowAMove) {
  const Tied module;
  nn::init::ones_(module.a.weight);
  optim::Adam adam(module.parameters(), {.lr = 0.1});
  module(ones({1})).backward();
  adam.step();
  module.to(device());
  module.to(DType::f64);
  adam.step();
  EXPECT_EQ(module.count.device(), device());
  EXPECT_EQ(module.b.weight.grad().dtype(), DType::f64);
  EXPECT_TRUE(has_values(module.b.weight, {0.8}));
}

TEST_P(Modules, ASoftUpdateIsOneCallAndFreezingStopsGradients) {
  const Tied online, target;
  const nn::Sequential both{online, target};
  both.to(device());
  nn::init::ones_(online.a.weight);
  nn::init::zeros_(target.a.weight);
  target.state_dict().lerp_(online.state_dict(), 0.25);
  EXPECT_TRUE(has_values(target.b.weight, {0.25}));
  target.requires_grad_(false);
  both(values({1})).as<Tensor>().backward();
  EXPECT_TRUE(online.a.weight.grad().defined() && !target.a.weight.grad().defined());
  both.zero_grad();
  EXPECT_FALSE(online.a.weight.grad().defined());
}

TEST_P(Modules, SequentialTakesFunctionsAndSpreadsTuples) {
  const nn::Sequential chain{[](const Tensor& x, double gain = 2) { return std::tuple(x * gain, x); },
                             [](const auto& a, const auto& b) { return a - b; }, relu};
  EXPECT_TRUE(has_values(chain(values({-1, 3})), {0, 3}));
  EXPECT_TRUE(has_values(chain(values({3}), 10), {27}));
  EXPECT_REFUSED(chain(values({1}), 2, 3), "3 arguments", "step 0");
  EXPECT_REFUSED(nested()(zeros({5})), "[5]", "3 features", "Linear(3, 4)");
  EXPECT_REFUSED(chain.at<nn::Linear>(1), "step 1", "function");
  EXPECT_REFUSED(chain[3], "index 3");
}

TEST_P(Modules, RecurrentLayersCheckTheirArguments) {
  const nn::LSTM lstm(3, 4, {.device = device()});
  const Tensor x = zeros({5, 2, 3}, here()), state = zeros({1, 2, 4}, here());
  EXPECT_REFUSED(lstm(state), "LSTM", "[time, batch, 3]", "[1, 2, 4]");
  EXPECT_REFUSED(lstm(x, nn::LSTM::State(state[0], state)), "[1, 2, 4]", "got [2, 4]");
  EXPECT_REFUSED(lstm(x, nn::LSTM::State(state, state.to("cpu:1"))), "cpu:1");
  EXPECT_REFUSED(lstm(x, {}, x[0] > 0), "reset", "[5, 2]");
  EXPECT_EQ(std::get<0>(lstm(x[Slice(0, 0)])).shape(), Shape({0, 2, 4}));
}

/// One step in ordinary ops. `x` and `y` are the gates from the input and from the state.
void composed_cell(bool is_lstm, const Tensor& x, const Tensor& y, Tensor& h, Tensor& c) {
  if (is_lstm) {
    const auto gate = chunk(x + y, 4, 1);
    c = sigmoid(gate[1]) * c + sigmoid(gate[0]) * tanh(gate[2]);
    h = sigmoid(gate[3]) * tanh(c);
  } else {
    const auto a = chunk(x, 3, 1), b = chunk(y, 3, 1);
    h = lerp(tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]), h, sigmoid(a[1] + b[1]));
  }
}

TEST_P(Modules, RecurrentLayersMatchTheirDefinitions) {
  check_property([] {
    const std::int64_t steps = choose(1, 4), batch = choose(0, 9), hidden = choose(1, 20);
    const bool is_lstm = choose(0, 1) == 0;
    const nn::RecurrentOptions options = {.device = device(), .dtype = DType::f64};
    const nn::LSTM lstm(3, hidden, options);
    const nn::GRU gru(3, hidden, options);
    const auto input = [&](const Shape& shape) {
      return randn(shape, {.dtype = DType::f64, .device = device()}).requires_grad_();
    };
    const Tensor x = input({steps, batch, 3}), h0 = input({1, batch, hidden}), c0 = input({1, batch, hidden});
    const Tensor reset = rand({steps, batch}, {.device = device()}) < 0.25;
    std::vector<Tensor> p = is_lstm ? lstm.parameters() : gru.parameters(), fused(3, c0), outputs;
    if (is_lstm) {
      const auto [y, state] = lstm(x, nn::LSTM::State(h0, c0), reset);
      fused = {y, std::get<0>(state), std::get<1>(state)};
    } else {
      std::tie(fused[0], fused[1]) = gru(x, h0, reset);
    }
    Tensor h = h0[0], c = c0[0];
    for (std::int64_t time = 0; time < steps; ++time) {
      h = where(reset[time].unsqueeze(1), 0, h);
      if (is_lstm) c = where(reset[time].unsqueeze(1), 0, c);
      composed_cell(is_lstm, linear(x[time], p[0], p[2]), linear(h, p[1], p[3]), h, c);
      outputs.push_back(h);
    }
    const Tensor composed[] = {stack(outputs), h.unsqueeze(0), c.unsqueeze(0)};
    // Each result by itself, so that the others' gradients are absent.
    const auto which = static_cast<std::size_t>(choose(0, is_lstm ? 2 : 1));
    require(is_close(fused[which], composed[which], {1e-12, 1e-13}));
    p.insert(p.end(), {x, h0});
    if (is_lstm) p.push_back(c0);
    const auto actual = grad({sin(fused[which]).sum()}, p), expected = grad({sin(composed[which]).sum()}, p);
    for (std::size_t i = 0; i < p.size(); ++i) require(is_close(actual[i], expected[i], {1e-12, 1e-13}));
    const NoGrad no_grad;
    const Tensor again =
        is_lstm ? std::get<0>(lstm(x, nn::LSTM::State(h0, c0), reset)) : std::get<0>(gru(x, h0, reset));
    require(is_close(again, fused[0], {0, 0}));
  });
}

TEST_P(Modules, RunningNormMatchesTheStatisticsOfAllItsBatches) {
  const nn::RunningNorm norm(2, {.device = device()});
  const Tensor data = randn({50, 3, 2}, {.device = device()}) * values({1, 5}) + 100;
  EXPECT_TRUE(is_close(norm(data), data));
  for (const Tensor& batch : split_with_sizes(data, {1, 0, 30, 19})) norm.update(batch);
  EXPECT_TRUE(has_values(norm(data).mean({0, 1}), {0, 0}, {0, 1e-4}));
  EXPECT_TRUE(has_values(norm(data).var({0, 1}, {.correction = 0}), {1, 1}, {1e-4, 0}));
  const Tensor x = data[0].clone().requires_grad_(), y = norm(x), scale = norm.scale();
  EXPECT_TRUE(is_close(y, (x - norm.mean) / scale, {1e-5, 1e-5}));
  const nn::RunningNorm target(2, {.device = device()});
  target.state_dict().lerp_(norm.state_dict(), 0.5);
  EXPECT_TRUE(has_values(target.count, {150}));
  norm.to(DType::f16);
  norm.count.fill_(100'000'000);
  const Tensor before = norm.mean.clone();
  norm.update(before + 1);
  EXPECT_TRUE(has_values(norm.mean - before, {1e-8, 1e-8}, {1e-4, 0}));
  EXPECT_TRUE(is_close(grad({y.sum()}, {x})[0], ones_like(x) / scale));
  EXPECT_EQ(norm(data.to(DType::f16)).dtype(), DType::f16);
  EXPECT_REFUSED(norm.update(zeros({3}, here())), "[3]", "[2]");
}

TEST_P(Modules, DropoutActsOnlyInTraining) {
  const nn::Sequential network{nn::Dropout(0.75)};
  const Tensor x = ones({4000}, here()).requires_grad_(), y = network(x);
  EXPECT_TRUE(all((y == 0) | (y == 4)).item<bool>());
  EXPECT_NEAR(y.mean().item<double>(), 1, 0.1);
  EXPECT_TRUE(is_close(grad({y.sum()}, {x})[0], y));
  network.eval();
  EXPECT_TRUE(is_close(network(x), x));
  EXPECT_REFUSED(nn::Dropout(1.5), "1.5");
}

TEST_P(Modules, EmbeddingsKeepTheirPaddingAndRefuseBadPositions) {
  const nn::Embedding table(3, 1, {.padding_idx = -1, .device = device()});
  const Tensor rows = table(tensor({2, 0, 0}));
  rows.sum().backward();
  EXPECT_TRUE(has_values(rows[0], {0}) && has_values(table.weight.grad(), {2, 0, 0}));
  for (const int bad : {-1, 3}) EXPECT_REFUSED(table(tensor({bad}, here(DType::i64))).cpu(), "out of range");
}

TEST_P(Modules, InitialisersHaveTheirSpread) {
  const Tensor w = empty({200, 50}, here()).requires_grad_();
  const auto spread = [](const Tensor& x) { return x.square().mean().sqrt(); };
  const Tolerance sampling = {0.03, 0};
  EXPECT_TRUE(has_values(nn::Linear(100, 100, {.device = device()}).weight.abs().max(), {0.1}, {0.01, 0}));
  EXPECT_TRUE(has_values(spread(nn::init::xavier_uniform_(w, 2)), {2 * std::sqrt(2.0 / 250)}, sampling));
  EXPECT_TRUE(has_values(spread(nn::init::xavier_normal_(w)), {std::sqrt(2.0 / 250)}, sampling));
  EXPECT_TRUE(has_values(spread(nn::init::kaiming_uniform_(w, 1)), {std::sqrt(1.0 / 50)}, sampling));
  EXPECT_TRUE(has_values(spread(nn::init::kaiming_normal_(w)), {std::sqrt(2.0 / 50)}, sampling));
  const Tensor tall = nn::init::orthogonal_(empty({9, 4}, here()), 2),
               wide = nn::init::orthogonal_(empty({4, 9}, here()));
  EXPECT_TRUE(is_close(matmul(tall.t(), tall), 4 * eye(4), {0, 1e-5}));
  EXPECT_TRUE(is_close(matmul(wide, wide.t()), eye(4), {0, 1e-5}));
  EXPECT_REFUSED(nn::init::orthogonal_(zeros({3})), "2 axes");
}

TEST_P(Modules, LossesNeverBroadcast) {
  const Tensor prediction = zeros({3}, here()), target = zeros({3, 1}, here());
  for (const auto loss : {nn::mse_loss, nn::l1_loss, nn::binary_cross_entropy_with_logits, nn::cross_entropy}) {
    EXPECT_REFUSED(loss(prediction, target, {}), "[3]", "[3, 1]");
  }
  EXPECT_REFUSED(nn::huber_loss(prediction, target), "[3]", "[3, 1]");
  EXPECT_REFUSED(nn::cross_entropy(target, target.to(DType::i64)), "[3]", "[3, 1]");
  EXPECT_REFUSED(nn::nll_loss(target, full({3}, -1)), "-1");
}

}  // namespace
}  // namespace sheaf::test
