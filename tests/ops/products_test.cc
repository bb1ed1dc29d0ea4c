// Small integers keep every product exact, whichever kernel takes it.

#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Products);

Tensor any_integers(const Shape& shape) { return randint(-3, 4, shape); }

/// Of integers, so that no matrix kernel has a part in it.
Tensor product_by_sums(const Tensor& a, const Tensor& b) { return sum(a.unsqueeze(-1) * b, 1); }

void check_layouts(const Shape& size, Device device) {
  const Tensor a = any_integers({size[0], size[2]}), b = any_integers({size[2], size[1]}),
               bias = any_integers({size[1]});
  const Tensor expected = product_by_sums(a, b);
  const auto by_columns = [](const Tensor& x) { return x.t().contiguous().t(); };
  const auto with_gaps = [](const Tensor& x) { return cat({x, x * NAN}, 1).narrow(1, 0, x.size(1)); };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = a.to(device, dtype), y = b.to(device, dtype);
    EXPECT_TRUE(is_close(matmul(with_gaps(x), with_gaps(y)), expected, {0, 0})) << size;
    EXPECT_TRUE(is_close(matmul(by_columns(x), y), expected, {0, 0})) << size;
    EXPECT_TRUE(is_close(matmul(by_columns(x), by_columns(y)), expected, {0, 0})) << size;
    EXPECT_TRUE(is_close(linear(x, by_columns(y).t(), bias.to(device, dtype)), expected + bias, {0, 0})) << size;
  }
}

/// A layer with its ReLU, and two backward passes, of which the second adds to the first.
void check_layer(const Shape& size, Device device) {
  const Tensor a = any_integers({size[0], size[2]}), w = any_integers({size[1], size[2]}),
               bias = any_integers({size[1]}), seed = any_integers({size[0], size[1]});
  const Tensor expected = relu(product_by_sums(a, w.t()) + bias), inner = 2 * seed * (expected > 0);
  nn::Linear layer(size[2], size[1]);
  layer.weight = nn::Parameter(w.to(device, DType::f32));
  layer.bias = nn::Parameter(bias.to(device, DType::f32));
  const Tensor x = a.to(device, DType::f32).requires_grad_(), y = nn::Sequential(layer, nn::ReLU())(x);
  EXPECT_TRUE(is_close(y, expected, {0, 0})) << size;
  const Tensor given = seed.to(device, DType::f32);
  y.backward(given, {.retain_graph = true});
  (y * given).sum().backward();
  EXPECT_TRUE(is_close(given, seed, {0, 0})) << size;
  EXPECT_TRUE(is_close(x.grad(), product_by_sums(inner, w), {0, 0})) << size;
  EXPECT_TRUE(is_close(layer.weight.grad(), product_by_sums(inner.t(), a), {0, 0})) << size;
  EXPECT_TRUE(is_close(layer.bias.grad(), inner.sum(0), {0, 0})) << size;
}

// Rows, columns and depth: few of each, every width of the last panel, and more than one block.
TEST_P(Products, HoldAcrossShapesAndLayouts) {
  const auto check = [] {
    for (const Shape& size :
         {Shape{1, 64, 17}, Shape{2, 7, 64}, Shape{4, 29, 33}, Shape{13, 35, 300}, Shape{67, 1, 19}, Shape{50, 3, 70},
          Shape{25, 80, 5}, Shape{8, 270, 9}, Shape{7, 113, 2}, Shape{3, 32, 260}, Shape{11, 54, 1}, Shape{3, 2, 0},
          Shape{3, 2, 1100}, Shape{1030, 1, 6}, Shape{1, 70, 7}}) {
      check_layouts(size, device());
      check_layer(size, device());
    }
  };
  device().is_cpu() ? for_each_instruction_set(check) : check();
}

TEST(LargeProducts, HoldOnOneThreadAndOnSeveral) {
  const int usual = get_num_threads();
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    for (const Shape& size : {Shape{170, 165, 160}, Shape{700, 3, 1500}}) check_layer(size, Device());
  }
  set_num_threads(usual);
}

TEST_P(Products, AnActivationInTheLayerMatchesOneAfterIt) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const bool has_bias : {true, false}) {
      const nn::Linear layer(20, 3, {has_bias, device(), dtype});
      const Tensor x = randn({2, 17, 20}, {dtype, device(), true});
      const Tensor fused = nn::Sequential(layer, nn::Tanh())(x), apart = tanh(layer(x));
      EXPECT_TRUE(is_close(fused, apart, {0, 0}));
      for (const Tensor& input : {x, Tensor(layer.weight)})
        EXPECT_TRUE(is_close(grad({fused.sum()}, {input}, {.retain_graph = true})[0],
                             grad({apart.sum()}, {input}, {.retain_graph = true})[0], {0, 0}));
    }
  }
  for (const Shape& size : {Shape{1, 20}, Shape{40, 1}, Shape{9, 20}}) {
    const nn::Sequential network(nn::Linear(32, size[1], {.device = device()}), nn::ReLU());
    EXPECT_TRUE(all(isnan(network(full({size[0], 32}, NAN, here())))).item<bool>()) << size;
  }
}

/// With whole numbers, whose sums are exact in any order.
void expect_relu_keeps_nan(Device device, std::int64_t rows, std::int64_t inputs, std::int64_t outputs) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const bool has_bias : {true, false}) {
      const NoGrad no_grad;
      const nn::Linear layer(inputs, outputs, {has_bias, device, dtype});
      for (const Tensor& parameter : layer.parameters()) parameter.copy_(randint(-1, 2, parameter.shape()));
      const Tensor x = randint(-1, 2, {rows, inputs}).to(device, dtype).index_put_({rows / 2, 2}, NAN);
      EXPECT_TRUE(is_close(nn::Sequential(layer, nn::ReLU())(x), relu(layer(x)), {0, 0})) << x.shape() << dtype;
    }
  }
}

TEST_P(Products, AReluInTheLayerKeepsNanInEveryType) {
  expect_relu_keeps_nan(device(), 5, 4, 3);
  // cuBLASLt has other kernels for one row, for a long sum, and for large products.
  expect_relu_keeps_nan(device(), 1, 64, 64);
  expect_relu_keeps_nan(device(), 2, 4096, 8);
  if (device().is_cuda() && !SHEAF_GPUS_ARE_SIMULATED) expect_relu_keeps_nan(device(), 4096, 256, 256);
}

TEST(Fusing, LeavesADerivedActivationAlone) {
  struct Doubled : nn::ReLU {
    Tensor operator()(const Tensor& x) const { return 2 * x; }
  };
  const nn::Linear layer(3, 4);
  const Tensor x = randn({5, 3});
  EXPECT_TRUE(is_close(nn::Sequential(layer, Doubled())(x), 2 * layer(x)));
}

}  // namespace
}  // namespace sheaf::test
