// The Python helpers that these rows name are in bench/peers/torch_networks.py.

#include "bench/networks.h"

#include <cmath>

#include "tests/ops/substitution.h"

namespace sheaf::test {
namespace {

/// An input, and then a weight and a bias for each layer.
std::vector<Input> layers(const Shape& input, const std::vector<Shape>& weights) {
  std::vector<Input> all = {{input}};
  for (const Shape& shape : weights) {
    const double bound = std::sqrt(3.0 * static_cast<double>(shape[0]) / static_cast<double>(shape.numel()));
    all.insert(all.end(), {{shape, -bound, bound}, {{shape[0]}, -0.1, 0.1}});
  }
  return all;
}

/// Pixels need no gradient.
Tensor encoder(const Tensors& x, std::initializer_list<int> strides) {
  Tensor y = x[0].detach();
  for (std::size_t i = 1; const int stride : strides) y = relu(conv2d(y, x[i], x[i + 1], {.stride = stride})), i += 2;
  return y;
}

Tensor mlp(const Tensors& x, Tensor y, Tensor (*activation)(const Tensor&)) {
  for (std::size_t i = 1; i < x.size(); i += 2) y = linear(i > 1 ? activation(y) : y, x[i], x[i + 1]);
  return y;
}

Tensor penalty(const Tensors& x, Tensor (*activation)(const Tensor&)) {
  const Tensor input = x[0].detach().requires_grad_(), score = mlp(x, input, activation);
  const Tensor slope = grad({score.sum()}, {input}, {.create_graph = x[1].requires_grad()})[0];
  return square(slope).sum(1, true) + (x[1].requires_grad() ? score : score.detach());
}

template <class Norm>
Tensor batch_norm(const Tensors& x) {
  return with(Norm(x[0].size(1), {.device = x[0].device()}), x, 1)(x[0]);
}

Tensor in_bf16(const std::function<Tensor()>& network) {
  const Autocast autocast;
  return network().to(DType::f32);
}

}  // namespace

std::vector<Case> network_cases() {
  const Shape wide = {32, 32, 3, 3};
  const auto drq = [&](std::int64_t batch) { return layers({batch, 9, 84, 84}, {{32, 9, 3, 3}, wide, wide, wide}); };
  const auto nature = [](std::int64_t batch) {
    return layers({batch, 4, 84, 84}, {{32, 4, 8, 8}, {64, 32, 4, 4}, {64, 64, 3, 3}});
  };
  const auto channels = [](const Shape& shape) { return std::vector<Input>{{shape}, {{shape[1]}}, {{shape[1]}}}; };
  const auto heads = [](const Shape& shape) { return std::vector<Input>(3, {shape}); };
  const auto critic = layers({1024, 64}, {{1024, 64}, {512, 1024}, {1, 512}});
  return {
      {"DrQ-v2 encoder", drq(64), CALL(encoder(x, {2, 1, 1, 1})), "encoder(x, [2, 1, 1, 1])"},
      {"DrQ-v2 encoder, acting", drq(1), CALL(encoder(x, {2, 1, 1, 1})), "encoder(x, [2, 1, 1, 1])"},
      {"DrQ-v2 encoder in bf16", drq(64), CALL(in_bf16([&] {
         return encoder(x, {2, 1, 1, 1});
       })),
       "in_bf16(lambda: encoder(x, [2, 1, 1, 1]))"},
      {"Atari encoder", nature(256), CALL(encoder(x, {4, 2, 1})), "encoder(x, [4, 2, 1])"},
      {"Atari encoder, acting", nature(8), CALL(encoder(x, {4, 2, 1})), "encoder(x, [4, 2, 1])"},
      {"MinAtar encoder", layers({32, 4, 10, 10}, {{16, 4, 3, 3}}), CALL(encoder(x, {1})), "encoder(x, [1])"},
      {"A deep ResNet layer", layers({16, 512, 7, 7}, {{512, 512, 3, 3}}),
       CALL(conv2d(x[0], x[1], x[2], {.padding = 1})), "F.conv2d(*x, padding=1)"},
      {"A depthwise layer", layers({16, 96, 28, 28}, {{96, 1, 3, 3}}),
       CALL(conv2d(x[0], x[1], x[2], {.padding = 1, .groups = 96})), "F.conv2d(*x, padding=1, groups=96)"},
      {"A decoder layer", layers({32, 32, 16, 16}, {{32, 32, 4, 4}}),
       CALL(conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1})), "F.conv_transpose2d(*x, 2, 1)"},
      {"A temporal layer", layers({256, 128, 16}, {{128, 128, 5}}), CALL(conv1d(x[0], x[1], x[2], {.padding = 2})),
       "F.conv1d(*x, padding=2)"},
      {"IMPALA pool",
       {{{32, 16, 64, 64}}},
       CALL(max_pool2d(x[0], 3, {.stride = 2, .padding = 1})),
       "F.max_pool2d(x[0], 3, 2, 1)"},
      {"DrQ shift pad",
       {{{64, 9, 84, 84}}},
       CALL(pad(x[0], {4, 4, 4, 4}, {.mode = "replicate"})),
       R"(F.pad(x[0], (4, 4, 4, 4), "replicate"))"},
      {"ResNet BatchNorm", channels({16, 64, 28, 28}), CALL(batch_norm<nn::BatchNorm2d>(x)), "batch_norm(x)"},
      {"A deep BatchNorm", channels({32, 512, 7, 7}), CALL(batch_norm<nn::BatchNorm2d>(x)), "batch_norm(x)"},
      {"CrossQ BatchNorm", channels({512, 2048}), CALL(batch_norm<nn::BatchNorm1d>(x)), "batch_norm(x)"},
      {"A small BatchNorm", channels({256, 64}), CALL(batch_norm<nn::BatchNorm1d>(x)), "batch_norm(x)"},
      {"U-Net GroupNorm", channels({64, 256, 16}), CALL(with(nn::GroupNorm(8, 256), x, 1)(x[0])),
       "F.group_norm(x[0], 8, *x[1:])"},
      {"Image GroupNorm", channels({16, 64, 32, 32}), CALL(with(nn::GroupNorm(8, 64), x, 1)(x[0])),
       "F.group_norm(x[0], 8, *x[1:])"},
      {"Short attention", heads({64, 4, 20, 32}),
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true})),
       "F.scaled_dot_product_attention(*x, is_causal=True)"},
      {"Long attention", heads({2, 8, 512, 64}), CALL(scaled_dot_product_attention(x[0], x[1], x[2])),
       "F.scaled_dot_product_attention(*x)"},
      {"Long causal attention", heads({2, 8, 1024, 64}),
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true})),
       "F.scaled_dot_product_attention(*x, is_causal=True)"},
      {"Ten critics",
       {{{10, 256, 256}}, {{10, 256, 256}, -0.1, 0.1}, {{10, 256}}},
       CALL(with(nn::EnsembleLinear(1, 1, 1), x, 1)(x[0])),
       "torch.baddbmm(x[2][:, None], x[0], x[1].mT)"},
      {"AMP penalty", critic, CALL(penalty(x, relu)), "penalty(x, torch.relu)"},
      {"Lipschitz penalty", layers({512, 48}, {{128, 48}, {128, 128}, {12, 128}}), CALL(penalty(x, tanh)),
       "penalty(x, torch.tanh)"},
      {"A critic in bf16", critic, CALL(in_bf16([&] { return mlp(x, x[0].detach(), relu); })),
       "in_bf16(lambda: mlp(x, x[0].detach(), torch.relu))"},
  };
}

}  // namespace sheaf::test
