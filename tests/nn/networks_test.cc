// The networks here are the twins of those in tools/record_networks.py.

#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

class Networks : public OnEachBackEnd {
 protected:
  /// What PyTorch recorded. `network` gets its first weights.
  static TensorDict start(const char* name, const nn::Module& network, DType dtype = DType::f64) {
    TensorDict recorded = load(fixture("networks.safetensors"), {.device = device()}).child(name);
    network.to(device());
    network.to(dtype);
    network.load_state_dict(recorded.child("start"));
    return recorded;
  }

  static void expect_gradients(const nn::Module& network, const TensorDict& recorded,
                               Tolerance tolerance = {1e-10, 1e-12}) {
    for (const auto& [name, parameter] : network.named_parameters().items())
      EXPECT_TRUE(is_close(parameter.as<Tensor>().grad(), recorded.child("grad")[name], tolerance)) << name;
  }
};
INSTANTIATE_TEST_SUITE_P(Each, Networks, testing::Values(BackEnd::cpu, BackEnd::cuda), back_end_name);

nn::Sequential autoencoder() {
  return {nn::Conv2d(2, 4, 3, {.padding = 1, .bias = false, .padding_mode = "reflect"}),
          nn::BatchNorm2d(4),
          nn::ReLU(),
          nn::MaxPool2d(2),
          nn::Conv2d(4, 4, {2, 3}, {.padding = "same", .groups = 2}),
          nn::GroupNorm(2, 4),
          nn::Mish(),
          nn::Flatten(),
          nn::Linear(48, 12),
          nn::RMSNorm(12),
          nn::Unflatten(1, {3, 2, 2}),
          nn::ConvTranspose2d(3, 2, 3, {.stride = 2}),
          nn::ReplicationPad2d({1, 2, 0, 1}),
          nn::Softsign()};
}

nn::Sequential discriminator() {
  return {nn::Conv1d(2, 3, 3), nn::LeakyReLU(0.2), nn::AvgPool1d(2), nn::Flatten(), nn::Linear(9, 6),
          nn::ReLU(),          nn::Linear(6, 5),   nn::LayerNorm(5), nn::ELU(),     nn::Linear(5, 1)};
}

Tensor penalised_loss(const nn::Sequential& network, const Tensor& batch) {
  const Tensor x = batch.detach().requires_grad_(), score = network(x);
  const Tensor slope = grad({score.sum()}, {x}, {.create_graph = true})[0];
  return (score - 1).square().mean() + 10 * (slope.flatten(1).norm({.dim = 1}) - 1).square().mean();
}

TEST_P(Networks, AnAutoencoderTrainsAsInPyTorch) {
  const nn::Sequential network = autoencoder();
  const TensorDict recorded = start("autoencoder", network);
  optim::RMSprop optimizer(network.parameters(), {0.01, 0.9, 1e-3, 0.01, 0.5, true});
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    nn::mse_loss(network(recorded["x"]), recorded["x"]).backward();
    optimizer.step();
  }
  for (const auto& [key, weights] : network.state_dict().items())
    EXPECT_TRUE(is_close(weights, recorded.child("end")[key], {1e-9, 1e-11})) << key;
  network.eval();
  EXPECT_TRUE(is_close(network(recorded["x"]), recorded["y"], {1e-9, 1e-11}));
}

TEST_P(Networks, AGradientPenaltyGivesPyTorchsGradients) {
  const nn::Sequential network = discriminator();
  const TensorDict recorded = start("discriminator", network);
  penalised_loss(network, recorded["x"]).backward();
  expect_gradients(network, recorded);
}

TEST_P(Networks, AHessianTimesAVectorIsPyTorchs) {
  const nn::Sequential network{nn::Linear(3, 5), nn::Tanh(), nn::Linear(5, 4),
                               nn::NormalParamExtractor({.scale_mapping = "exp"})};
  const TensorDict recorded = start("trust_region", network);
  const auto [loc, scale] = network(recorded["x"]).unpack<Tensor, Tensor>();
  const Tensor divergence = kl_divergence(dist::Normal(loc.detach(), scale.detach()), dist::Normal(loc, scale)).mean();
  std::vector<Tensor> parameters = network.parameters(), vector = parameters;
  for (Tensor& part : vector) part = part.detach();
  backward(grad({divergence}, parameters, {.create_graph = true}), vector);
  expect_gradients(network, recorded);
}

TEST_P(Networks, AttentionHasPyTorchsLayoutAndMasks) {
  const nn::MultiheadAttention layer(6, 3, {.kdim = 4, .vdim = 5});
  const TensorDict given = start("attention", layer);
  const Tensor query = given["query"], key = given["key"], value = given["value"];
  const auto [y, weights] = layer.with_weights(query, key, value, {given["padding"], given["mask"]}, false);
  EXPECT_TRUE(is_close(y, given["y"], {1e-12, 1e-14}));
  EXPECT_TRUE(is_close(weights, given["weights"], {1e-12, 1e-14}));
  const Index first[] = {Slice(), 0};
  const Tensor alone = layer(index(query, first), index(key, first), index(value, first), given["padding"][0]);
  EXPECT_TRUE(is_close(alone, index(nn::AnyModule(layer)(query, key, value, given["padding"]), first), {1e-12, 1e-14}));
  const Tensor later = triu(ones({3, 4}, here(DType::boolean)), 1);
  EXPECT_TRUE(is_close(layer(query, key, value, {.is_causal = true}), layer(query, key, value, {.attn_mask = later})));
  EXPECT_REFUSED(layer(query, value, value), "[6, 4, 5]", "[4, 2, 5]");
  EXPECT_REFUSED(layer(query, key, value, later), "key_padding_mask", "[2, 4]", "[3, 4]");
  EXPECT_REFUSED(nn::MultiheadAttention(6, 4), "6 and 4");
}

TEST_P(Networks, AttentionDropsOutOnlyWhileTraining) {
  const nn::MultiheadAttention layer(4, 1, {.dropout = 0.5, .device = device()});
  const Tensor x = randn({20, 4}, {.device = device()});
  const Tensor dropped = std::get<1>(layer.with_weights(x, x, x));
  layer.eval();
  const Tensor whole = std::get<1>(layer.with_weights(x, x, x));
  EXPECT_TRUE(is_close(dropped, where(dropped == 0, 0, 2 * whole)));
  EXPECT_NEAR((dropped == 0).sum().item<double>(), 200, 40);
}

TEST_P(Networks, MixedPrecisionFollowsPyTorch) {
  const nn::Sequential network{nn::Conv2d(2, 4, 3), nn::ReLU(), nn::Flatten(), nn::Linear(16, 3)};
  const TensorDict recorded = start("mixed_precision", network, DType::f32);
  Tensor y, loss;
  {
    const Autocast autocast;
    y = network(recorded["x"]);
    loss = nn::mse_loss(y, ones({5, 3}, here()));
  }
  loss.backward();
  EXPECT_EQ(y.dtype(), recorded["y"].dtype());
  EXPECT_TRUE(is_close(y, recorded["y"], {0x1p-7, 0x1p-9}));
  expect_gradients(network, recorded, {0x1p-6, 0x1p-9});
}

TEST_P(Networks, WholeUpdatesCanBeCaptured) {
  const auto losses = [](const nn::Sequential& network, const Shape& shape, const auto& loss_of, bool is_captured) {
    network.to(device());
    optim::RMSprop optimizer(network.parameters(), {.lr = 1e-3, .eps = 1e-3});
    optim::StepLR schedule(optimizer, 2, 0.5);
    const auto update = [&](TensorDict& batch) {
      optimizer.zero_grad();
      batch.set("loss", loss_of(network, batch["x"])).get("loss").backward();
      optimizer.step();
    };
    CapturedStep step(device(), update, {.replay_on_cpu = true});
    std::vector<Tensor> all;
    const Generator generator(1, device());
    for (int i = 0; i < 7; ++i, schedule.step()) {
      TensorDict batch({{"x", randn(shape, {.generator = generator})}});
      is_captured ? step(batch) : update(batch);
      all.push_back(batch["loss"].detach());
    }
    EXPECT_TRUE(!is_captured || step.replays() >= 4);
    for (const Tensor& buffer : network.buffers()) all.push_back(buffer.sum().to(DType::f32));
    return stack(all);
  };
  const auto check = [&](const nn::Sequential& network, const Shape& shape, const auto& loss_of) {
    const Tensor replayed = losses(nn::clone(network), shape, loss_of, true);
    EXPECT_TRUE(is_close(replayed, losses(network, shape, loss_of, false), {1e-4, 1e-6}));
  };
  check(discriminator(), {4, 2, 8}, penalised_loss);
  check(autoencoder(), {3, 2, 6, 8}, [](const nn::Sequential& network, const Tensor& x) {
    const Autocast autocast;
    return nn::mse_loss(network(x), x);
  });
}

TEST_P(Networks, BatchNormFollowsItsModeAndRefusesOneSample) {
  const nn::BatchNorm1d norm(2, {.momentum = 0.5, .device = device()});
  const Tensor x = values({1, 10, 3, 10}).view(2, 2);
  EXPECT_REFUSED(norm(x[Slice(0, 1)]), "more than one value", "eval()");
  EXPECT_REFUSED(norm(x.view(1, 4)), "[batch, 2, ...]", "[1, 4]");
  EXPECT_REFUSED(nn::BatchNorm2d(2)(x), "4 axes");
  EXPECT_TRUE(has_values(norm(x).relu_(), {0, 0, 1, 0}));
  EXPECT_TRUE(has_values(cat({norm.running_mean, norm.running_var}), {1, 5, 1.5, 0.5}));
  norm.eval();
  const Tensor y = norm(x[Slice(1, 2)]);
  EXPECT_TRUE(has_values(y, {2 / std::sqrt(1.5), 5 / std::sqrt(0.5)}, {2e-5, 0}));
  // As in CrossQ, a training call comes between a call after eval and its backward pass.
  norm.train();
  norm(x);
  y.sum().backward();
  EXPECT_TRUE(is_close(norm.weight.grad(), y[0]));
  EXPECT_TRUE(has_values(norm.num_batches_tracked, {2}));
}

TEST_P(Networks, EachMemberOfAnEnsembleIsALinear) {
  const nn::EnsembleLinear layer(3, 4, 2, {.device = device()});
  const auto member = [&](int i, const Tensor& x) { return linear(x, layer.weight[i], layer.bias[i]); };
  for (const Shape& shape : {Shape{4}, Shape{3, 4}, Shape{1, 5, 2, 4}, Shape{3, 5, 2, 4}}) {
    const Tensor x = randn(shape, {.device = device()});
    EXPECT_TRUE(is_close(layer(x)[2], member(2, x.dim() > 2 ? x[-1] : x), {1e-5, 1e-6})) << shape;
  }
  EXPECT_REFUSED(layer(ones({2, 5, 4}, here())), "[3, ..., 4]", "[2, 5, 4]");
}

TEST_P(Networks, RunningNormClips) {
  const nn::RunningNorm norm(1, {.device = device(), .clip = 2});
  EXPECT_TRUE(has_values(norm(values({-9, 1, 9}).view(3, 1)), {-2, 1, 2}));
  EXPECT_REFUSED(nn::RunningNorm(1, {.clip = -1}), "clip", "-1");
}

TEST(Layers, StartAsPyTorchsDo) {
  const auto expect_bound = [](const Tensor& x, double bound) {
    EXPECT_NEAR(x.abs().max().item<double>(), 0.97 * bound, 0.03 * bound);
  };
  expect_bound(nn::Conv2d(8, 32, {3, 2}, {.groups = 2}).weight, 1 / std::sqrt(4 * 6));
  expect_bound(nn::ConvTranspose2d(32, 8, 3).weight, 1 / std::sqrt(8 * 9));
  expect_bound(nn::EnsembleLinear(10, 16, 20).bias, 0.25);
  const nn::MultiheadAttention attention(12, 2);
  expect_bound(attention.in_proj_weight, std::sqrt(6. / (12 + 36)));
  EXPECT_FALSE(any(cat({attention.in_proj_bias, attention.out_proj.bias})).item<bool>());
  EXPECT_EQ(nn::Conv2d(3, 8, 3, {.stride = 2, .bias = false}).describe(), "Conv2d(3, 8, [3, 3], stride=[2], no bias)");
}

TEST(Spellings, DoWhatTheyDoInPyTorch) {
  const Tensor x = tensor({{1.F, 4.F}, {3.F, 2.F}});
  EXPECT_TRUE(has_values(min(x[0], x[1]), {1, 2}));
  EXPECT_TRUE(has_values(x[0].max(x[1]), {3, 4}));
  EXPECT_TRUE(has_values(x.max(1).indices, {1, 0}));
  EXPECT_TRUE(has_values(x.mT().reshape(-1).sub(1).clip(0, 2), {0, 2, 2, 1}));
  EXPECT_TRUE(has_values(x.mm(x).diagonal().dot(x[0]), {77}));
  EXPECT_EQ(x.sum(1, true).size(), (Shape{2, 1}));
  EXPECT_EQ(x.min(0, true).values.expand_as(x).repeat(1, 2).split({1, 3}, 1)[1].shape(), (Shape{2, 3}));
  const nn::Sequential network{nn::Linear(2, 3), nn::Flatten(0)};
  EXPECT_EQ(network(x).size(0), 6);
  EXPECT_EQ(network(x).view(2, -1).argmax(1).shape(), Shape{2});
  network(x).tanh().mean().backward();
  EXPECT_TRUE(network.parameters()[0].grad().defined());
  EXPECT_TRUE(has_values((x - 2).sign_(), {-1, 1, 1, 0}));
  const Tensor image = ones({1, 1, 8, 8});
  EXPECT_EQ(nn::MaxPool2d(2, 1)(nn::Conv2d(1, 3, 3, 2, 1)(image)).shape(), (Shape{1, 3, 3, 3}));
  EXPECT_TRUE(pad(x, {1, 0}, "replicate").equal(pad(x, {1, 0}, {"replicate"})));
  EXPECT_EQ(nn::RMSNorm({4}).weight.shape(), Shape{4});
  const nn::Linear other(1, 1);
  EXPECT_EQ(optim::Adam({network.parameters()}).num_groups(), 1);
  EXPECT_TRUE(is_close(nn::clip_grad_norm_({other.parameters(), network.parameters()}, 1e9),
                       nn::clip_grad_norm_({network.parameters()}, 1e9)));
  EXPECT_REFUSED(network(x)[0], "Tensor(value)");
  EXPECT_REFUSED(Value(Tuple::of(x)).sum(), "a Tuple", "a Tensor");
}

}  // namespace
}  // namespace sheaf::test
