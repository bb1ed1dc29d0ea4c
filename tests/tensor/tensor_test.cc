#include <sheaf/autograd.h>
#include <sheaf/random.h>

#include <array>
#include <cmath>
#include <limits>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Tensors);

constexpr DType all_types[] = {DType::boolean, DType::u8,   DType::i32, DType::i64,
                               DType::f16,     DType::bf16, DType::f32, DType::f64};

TEST(Devices, ParseAndPrint) {
  EXPECT_EQ(Device("cpu"), Device::cpu(0));
  EXPECT_EQ(Device("cuda:3"), Device::cuda(3));
  EXPECT_EQ(to_string(Device("cpu:12")), "cpu:12");
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cpu:0:0", "cpu:99999999999"}) {
    EXPECT_REFUSED(Device(name), name, "cuda:N");
  }
  EXPECT_REFUSED(Device::cpu(-1), "-1");
  EXPECT_REFUSED(zeros({1}, {.device = Device::cuda(99)}), "cuda");
}

TEST(Shapes, TakeAnyIntegersWithinTheLimits) {
  const std::vector<int> sizes = {2, 5};
  EXPECT_EQ(zeros({sizes.size(), 3}).shape(), Shape({2, 3}));
  EXPECT_EQ(zeros(sizes).numel(), 10);
  EXPECT_REFUSED(zeros({2, -3}), "negative", "[2, -3]");
  EXPECT_REFUSED(zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "8 axes");
  EXPECT_REFUSED(zeros({1LL << 40, 1LL << 40}), "2^56");
  EXPECT_REFUSED(ones({1, 1}).expand({1LL << 40, 1LL << 40}), "2^56");
  EXPECT_THROW(empty({1LL << 50}), OutOfMemoryError);
}

TEST(UndefinedTensors, AreRefused) {
  const Tensor nothing;
  EXPECT_FALSE(nothing.defined());
  EXPECT_REFUSED(nothing.shape(), "undefined");
  EXPECT_REFUSED(nothing + 1, "undefined");
}

TEST_P(Tensors, ContainersAreTypedAndCopied) {
  std::vector<double> source = {1, 2};
  const Tensor copy = tensor(source, {.device = device()});
  source[0] = 9;
  EXPECT_EQ(copy.dtype(), DType::f64);
  EXPECT_EQ(copy.device(), device());
  EXPECT_TRUE(has_values(copy, {1, 2}));
  EXPECT_EQ(tensor(std::array{1, 2}).dtype(), DType::i32);
  EXPECT_EQ(tensor(std::vector{true, false}, {.device = device()}).to_vector<bool>(), std::vector({true, false}));
  EXPECT_EQ(tensor({{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}}).shape(), Shape({2, 3}));
  EXPECT_EQ(scalar(std::int64_t{1} << 60, {.device = device()}).item<std::int64_t>(), std::int64_t{1} << 60);
  EXPECT_REFUSED(tensor({{1.F, 2.F}, {3.F}}), "row 1");
  EXPECT_REFUSED(copy.item<float>(), "one element", "[2]");
  EXPECT_REFUSED(copy.data<float>(), "f64", "f32");
}

TEST_P(Tensors, Factories) {
  const TensorOptions on_device = {.device = device()};
  EXPECT_TRUE(has_values(arange(2, 9, 3, on_device), {2, 5, 8}));
  EXPECT_TRUE(has_values(arange(1, -1, -0.5, on_device), {1, 0.5, 0, -0.5}));
  EXPECT_EQ(arange(3, on_device).dtype(), DType::i64);
  EXPECT_EQ(arange(3.0, on_device).dtype(), DType::f32);
  EXPECT_EQ(arange(0, on_device).numel(), 0);
  EXPECT_EQ(arange(100'000, on_device).sum().item<std::int64_t>(), 4'999'950'000);
  EXPECT_TRUE(has_values(linspace(-1, 1, 5, on_device), {-1, -0.5, 0, 0.5, 1}));
  EXPECT_TRUE(has_values(eye(2, on_device), {1, 0, 0, 1}));
  EXPECT_EQ(full({2}, true, on_device).dtype(), DType::boolean);
  EXPECT_TRUE(has_values(full({2}, 0.5, here(DType::boolean)), {1, 1}));
  EXPECT_TRUE(has_values(full_like(values({1, 2}), 7), {7, 7}));
  EXPECT_TRUE(ones({2}, {.device = device(), .requires_grad = true}).requires_grad());
  EXPECT_REFUSED(full({1}, 300, here(DType::u8)), "300", "u8");
  EXPECT_REFUSED(zeros({1}, here(DType::i64)).fill_(NAN), "nan", "i64");
  EXPECT_REFUSED(arange(0, 5, 0), "arange", "steps of 0");
  EXPECT_REFUSED(ones({2}, {.dtype = DType::i32, .requires_grad = true}), "i32");
}

TEST_P(Tensors, EveryTypeConvertsToEveryOther) {
  for (const DType from : all_types) {
    for (const DType into : all_types) {
      const Tensor converted = tensor({0, 1, 2, 100}, here(from)).to(into);
      const bool is_bool = from == DType::boolean || into == DType::boolean;
      EXPECT_EQ(converted.dtype(), into);
      EXPECT_TRUE(has_values(converted, {0, 1, is_bool ? 1. : 2., is_bool ? 1. : 100.})) << from << " to " << into;
    }
  }
  EXPECT_TRUE(has_values(values({-1.9F, 1.9F, NAN}).to(DType::i32), {-1, 1, 0}));
  EXPECT_EQ(values({INFINITY}).to(DType::i64).item<std::int64_t>(), std::numeric_limits<std::int64_t>::max());
  EXPECT_TRUE(has_values(values({0.25F, NAN}).to(DType::boolean), {1, 1}));
}

TEST_P(Tensors, HalvesRoundToTheNearestEven) {
  const Tensor f16 =
      values({2049, 2051, 65519, 65520, -1e9F, NAN, 0x1p-24F, 0x1p-25F, 0x3p-25F, 0x1.ffcp-15F}).to(DType::f16);
  EXPECT_TRUE(has_values(f16, {2048, 2052, 65504, INFINITY, -INFINITY, NAN, 0x1p-24, 0, 0x1p-23, 0x1p-14}, {0, 0}));
  const Tensor bf16 = values({257, 259, 3.4e38F, NAN, -0x1p-133F}).to(DType::bf16);
  EXPECT_TRUE(has_values(bf16, {256, 260, INFINITY, NAN, -0x1p-133}, {0, 0}));
  EXPECT_TRUE((full({1}, 0.1, here(DType::f16)) == 0.1).item<bool>());
}

TEST_P(Tensors, PromotionFollowsPyTorch) {
  const auto of = [](DType dtype) { return ones({2}, here(dtype)); };
  EXPECT_EQ((of(DType::i64) * 2).dtype(), DType::i64);
  EXPECT_EQ((of(DType::u8) + 1).dtype(), DType::u8);
  EXPECT_EQ((of(DType::i64) * 2.0).dtype(), DType::f32);
  EXPECT_EQ((of(DType::i32) / 2).dtype(), DType::f32);
  EXPECT_EQ((of(DType::boolean) + 1).dtype(), DType::i64);
  EXPECT_EQ((of(DType::f16) * 2.0).dtype(), DType::f16);
  EXPECT_EQ((of(DType::f16) + of(DType::bf16)).dtype(), DType::f32);
  EXPECT_EQ((of(DType::f16) + of(DType::i64)).dtype(), DType::f16);
  EXPECT_EQ((of(DType::f32) + scalar(1.0)).dtype(), DType::f32);
  EXPECT_EQ((of(DType::i32) + scalar(1.0)).dtype(), DType::f64);
  EXPECT_EQ(exp(of(DType::i32)).dtype(), DType::f32);
  EXPECT_EQ(of(DType::boolean).sum().dtype(), DType::i64);
  EXPECT_REFUSED(of(DType::boolean) - of(DType::boolean), "sub", "bool");
  EXPECT_REFUSED(of(DType::i32).div_(2), "div_", "f32", "i32");
  EXPECT_REFUSED(of(DType::i32).mean(), "mean", "i32");
}

TEST_P(Tensors, OnlyCpuScalarsAndIndicesMixWithOtherDevices) {
  const Tensor x = values({1, 2}), elsewhere = ones({2}, {.device = "cpu:1"});
  EXPECT_REFUSED(x + elsewhere, "add", to_string(device()), "cpu:1");
  EXPECT_REFUSED(cat({x, elsewhere}), "cat", "cpu:1");
  EXPECT_REFUSED(matmul(x, elsewhere), "matmul", "cpu:1");
  EXPECT_TRUE(has_values(x[tensor({1, 0}, {.device = "cpu:1"})], {2, 1}));

  const Tensor gain = scalar(3.F, {.device = "cpu:1", .requires_grad = true});
  const Tensor product = gain * x;
  EXPECT_EQ(product.device(), device());
  product.sum().backward();
  EXPECT_EQ(gain.grad().device(), Device::cpu(1));
  EXPECT_TRUE(has_values(gain.grad(), {3}));
}

TEST_P(Tensors, CopiesCrossDevicesWithAnyLayout) {
  const Tensor source = arange(6.0).view({2, 3});
  for (const Device other : {Device::cpu(1), devices(1)[0]}) {
    const Tensor there = source.t().to(device(), DType::f16).to(other, DType::f64);
    EXPECT_TRUE(is_close(there, source.t()));
    const Tensor target = zeros({3, 4}, here());
    target[{Slice(), Slice(none, none, 2)}].copy_(there[0]);
    EXPECT_TRUE(has_values(target[2], {0, 0, 3, 0}));
  }
}

TEST_P(Tensors, ViewsShareMemory) {
  const Tensor base = zeros({2, 3}, here());
  base.t()[1].fill_(5);
  base.view({-1})[Slice(-1, none)] += 2;
  EXPECT_TRUE(has_values(base, {0, 5, 0, 0, 5, 2}));
  base.t().reshape({6}).fill_(9);
  base.clone().fill_(9);
  EXPECT_TRUE(has_values(base, {0, 5, 0, 0, 5, 2}));
  EXPECT_REFUSED(base.t().view({6}), "view", "reshape");
  EXPECT_REFUSED(base.reshape({4, -1}), "reshape", "[2, 3]", "[4, -1]");
  EXPECT_REFUSED(base[0].expand({2, 3}).add_(1), "add_", "share memory");
}

TEST_P(Tensors, OverlappingWritesReadTheOldValues) {
  const Tensor x = arange(40.0, here());
  x[Slice(1, none)].copy_(x[Slice(0, -1)]);
  EXPECT_TRUE(is_close(x, clamp_min(arange(-1.0, 39.0), 0)));
  const Tensor square = arange(4.0, here()).view({2, 2});
  EXPECT_TRUE(has_values(square.add_(square.t()), {0, 3, 3, 6}));
  EXPECT_TRUE(has_values(square.sub_(square[0]), {0, 0, 3, 3}));
  const Tensor order = tensor({1, 2, 0}, here(DType::i64));
  EXPECT_TRUE(has_values(order.index_put_({order}, order), {0, 1, 2}));
}

TEST_P(Tensors, IndexedWrites) {
  const Tensor x = zeros({3, 2}, here());
  x.index_put_({tensor({2, 0})}, values({1, 2}));
  x.index_put_({tensor({1, 1, -1}), 0}, 10, true);
  x.index_put_({x == 2}, -1);
  x.index_put_({1, Slice(1, none)}, values({7}).view({1, 1}));
  EXPECT_TRUE(has_values(x, {1, -1, 20, 7, 11, -1}));
  EXPECT_REFUSED(x.index_put_({tensor({0, 3})}, 5), "index_put_", "index 3", "size 3");
  EXPECT_REFUSED(x.index_put_({0}, values({1, 2, 3})), "[3]", "[2]");
  EXPECT_TRUE(has_values(x, {1, -1, 20, 7, 11, -1}));
  for (const DType dtype : all_types) {
    const Tensor counts = zeros({3}, here(dtype)).index_put_({tensor({2, 0, 2, 2})}, 1, true);
    EXPECT_TRUE(has_values(counts[tensor({0, 1, 2})], {1, 0, dtype == DType::boolean ? 1. : 3.})) << dtype;
  }
}

TEST_P(Tensors, BadShapesAndIndicesAreNamed) {
  const Tensor x = zeros({2, 3}, here());
  EXPECT_REFUSED(x + zeros({4}, here()), "add", "[2, 3]", "[4]");
  EXPECT_REFUSED(x[0].add_(x), "add_", "[2, 3]", "[3]");
  EXPECT_REFUSED(x.sum(2), "sum", "dim 2");
  EXPECT_REFUSED(x.sum({1, -1}), "twice");
  EXPECT_REFUSED(x[Slice(0, 0)].amax(0), "amax", "[0, 3]");
  EXPECT_REFUSED(x[-3], "index -3", "size 2");
  EXPECT_REFUSED((x[{0, 0, 0}]), "3 axes", "[2, 3]");
  EXPECT_REFUSED((x[{ellipsis, ellipsis}]), "one ellipsis");
  EXPECT_REFUSED(x[Slice(0, 2, -1)], "step");
  EXPECT_REFUSED(x[values({0})], "i64", "f32");
  EXPECT_REFUSED(x[x[0] > 0], "mask", "[3]", "[2]");
  EXPECT_REFUSED(x.permute({0, 0}), "permute", "[0, 0]");
  EXPECT_REFUSED(x.narrow(1, 2, 2), "narrow", "size 3");
  EXPECT_REFUSED(x.expand({4, 3}), "expand", "[4, 3]");
  EXPECT_REFUSED(x.gather(1, zeros({3, 1}, here(DType::i64))), "gather", "[3, 1]");
  EXPECT_REFUSED(cat({x, x.t()}), "cat", "tensor 1", "[3, 2]");
  EXPECT_REFUSED(stack({}), "stack", "at least one");
  EXPECT_REFUSED(split_with_sizes(x, {1, 1}, 1), "add up to 2");
  EXPECT_REFUSED(matmul(x, x), "matmul", "[2, 3]");
  EXPECT_REFUSED(matmul(x, x.t().to(DType::f64)), "f32", "f64");
  EXPECT_REFUSED(linear(x, x.t()), "linear", "2 features");
  EXPECT_REFUSED(where(x, 1, 2), "where", "bool");
}

TEST_P(Tensors, PrintLikeNumPy) {
  const std::string where = device().is_cpu() ? "" : ", device=" + to_string(device());
  EXPECT_EQ(to_string(values({1, -2.5F, NAN})), "tensor([ 1.0000, -2.5000,     nan]" + where + ")");
  EXPECT_EQ(to_string(arange(4, here(DType::i32)).view({2, 2})),
            "tensor([[0, 1],\n        [2, 3]], dtype=i32" + where + ")");
  EXPECT_EQ(to_string(arange(2000, here())), "tensor([   0.,    1.,    2., ..., 1997., 1998., 1999.]" + where + ")");
  EXPECT_EQ(to_string(zeros({0, 2})), "tensor([], shape=[0, 2])");
  EXPECT_EQ(to_string(scalar(1e-6F).requires_grad_()), "tensor(1.0000e-06, requires_grad=true)");
}

}  // namespace
}  // namespace sheaf::test
