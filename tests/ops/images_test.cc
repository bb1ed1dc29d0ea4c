#include <algorithm>
#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Images);

std::int64_t draw(std::int64_t low, std::int64_t high) { return randint(low, high + 1, {}).item<std::int64_t>(); }

/// The windows of a padded `x` for each tap of a kernel: [..., rows, columns, taps].
Tensor taps_of(const Tensor& x, const Shape& kernel, const Shape& stride, const Shape& dilation) {
  Tensors taps;
  const auto range = [&](int axis, std::int64_t tap) {
    return Slice(tap * dilation[axis], x.size(2 + axis) - (kernel[axis] - 1 - tap) * dilation[axis], stride[axis]);
  };
  for (std::int64_t row = 0; row < kernel[0]; ++row) {
    for (std::int64_t column = 0; column < kernel[1]; ++column)
      taps.push_back(x[{ellipsis, range(0, row), range(1, column)}]);
  }
  return stack(taps, -1);
}

/// The result and the gradients of `call`, on the host.
Tensors results_of(const std::function<Tensor(const Tensors&)>& call, const Tensors& inputs, Device device,
                   DType dtype) {
  Tensors leaves = placed(inputs, device, dtype);
  for (Tensor& x : leaves) x = x.detach().requires_grad_();
  const Tensor y = call(leaves);
  Tensors all =
      grad({y}, leaves,
           {.grad_outputs = {(remainder(arange(y.numel(), {.device = device}), 7) - 3).to(dtype).view(y.shape())}});
  all.push_back(y);
  return placed(all, Device(), DType::f64);
}

void expect_same(const Tensors& actual, const Tensors& expected, double precision) {
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(actual[i], expected[i], {0, precision * expected[i].abs().max().item<double>()}))
        << "result " << i;
}

struct Layer {
  Shape input, weight, stride, padding, dilation;
  std::int64_t groups;

  Tensors inputs() const {
    const RandomOptions half = {.dtype = DType::bf16};
    return {randn(input, half), randn(weight, half), randn({weight[0]}, half)};
  }

  Tensor convolve(const Tensors& x) const {
    return conv2d(x[0], x[1], x[2], {stride, WindowSizes(padding), dilation, groups});
  }

  Tensor by_slices(const Tensors& x) const {
    const Tensor taps =
        taps_of(pad(x[0], {padding[1], padding[1], padding[0], padding[0]}), {weight[2], weight[3]}, stride, dilation);
    const Tensor y =
        einsum("ngchwt,goct->ngohw", taps.unflatten(1, {groups, -1}), x[1].flatten(2).unflatten(0, {groups, -1}));
    return y.flatten(1, 2) + x[2].view(-1, 1, 1);
  }

  void check(Device device, std::initializer_list<DType> dtypes) const {
    SCOPED_TRACE(to_string(input) + to_string(weight) + to_string(stride) + to_string(padding) + to_string(dilation));
    const Tensors x = inputs(),
                  expected = results_of([&](const Tensors&own) { return by_slices(own); }, x, Device(), DType::f64);
    for (const DType dtype : dtypes) {
      expect_same(results_of([&](const Tensors& own) { return convolve(own); }, x, device, dtype), expected,
                  dtype == DType::f64 ? 1e-13 : (dtype == DType::f32 ? 1e-5 : 0x1p-6));
    }
  }
};

TEST_P(Images, RandomConvolutionsMatchSumsOverSlices) {
  // On the CPU, many are large enough for oneDNN.
  const std::int64_t most = device().is_cpu() ? 20 : 3;
  for (int i = 0; i < 40; ++i) {
    const std::int64_t groups = draw(1, 3), in = draw(1, most);
    const Shape kernel = {draw(1, 4), draw(1, 4)}, dilation = {draw(1, 3), draw(1, 2)};
    const Layer layer = {
        {draw(1, 5), groups * in, kernel[0] * dilation[0] + draw(0, 9), kernel[1] * dilation[1] + draw(0, 9)},
        {groups * draw(1, most), in, kernel[0], kernel[1]},
        {draw(1, 3), draw(1, 3)},
        {draw(0, 4), draw(0, 2)},
        dilation,
        groups};
    layer.check(device(), {DType::f64, DType::f32, DType::bf16});
  }
}

TEST(CpuImages, LargeConvolutionsGoInChunks) {
  Layer{{3, 6, 20, 15}, {4, 3, 1, 1}, {1, 1}, {0, 0}, {1, 1}, 2}.check(Device(), {DType::f64, DType::f32, DType::f16});
  // By images with some left over, and by the rows of one image.
  Layer{{7, 8, 48, 50}, {16, 8, 3, 3}, {1, 1}, {1, 1}, {1, 1}, 1}.check(
      Device(), {DType::f64, DType::f32, DType::bf16, DType::f16});
  Layer{{2, 2, 400, 301}, {1, 2, 5, 3}, {2, 1}, {3, 0}, {1, 2}, 1}.check(Device(), {DType::f64, DType::f32});
}

void check_random_pools(Device device) {
  for (int i = 0; i < 30; ++i) {
    const Shape kernel = {draw(1, 4), draw(1, 4)}, stride = {draw(1, 4), draw(1, 3)},
                dilation = {draw(1, 2), draw(1, 3)};
    const Shape padding = {draw(0, kernel[0] / 2), draw(0, kernel[1] / 2)};
    // The CPU takes a large image in bands, and has another way for long rows.
    const std::int64_t scale = device.is_cpu() && i % 2 == 0 ? 8 : 1;
    const Tensors x = {randn({draw(1, 2), draw(1, 12), kernel[0] * dilation[0] + draw(0, 6 * scale),
                              kernel[1] * dilation[1] + draw(0, 40 * scale)})};
    const auto taps = [&](const Tensor& own, double fill, const Shape& gaps) {
      return taps_of(pad(own, {padding[1], padding[1], padding[0], padding[0]}, {.value = fill}), kernel, stride, gaps);
    };
    const auto check = [&](const auto& actual, const auto& expected) {
      expect_same(results_of(actual, x, device, DType::f32), results_of(expected, x, Device(), DType::f64), 1e-6);
    };
    check(
        [&](const Tensors& own) {
          return max_pool2d(own[0], kernel, {stride, padding, dilation});
        },
        [&](const Tensors& own) { return taps(own[0], -HUGE_VAL, dilation).max(-1).values; });
    // With no gradient, no positions are kept.
    EXPECT_TRUE(is_close(max_pool2d(x[0].to(device), kernel, {stride, padding, dilation}),
                         taps(x[0], -INFINITY, dilation).amax(-1), {0, 0}));
    check(
        [&](const Tensors& own) {
          return avg_pool2d(own[0], kernel, {stride, padding, false, true, 3});
        },
        [&](const Tensors& own) {
          return taps(own[0], 0, {1, 1}).sum(-1) / 3;
        });
  }
}

TEST_P(Images, RandomPoolsMatchReductionsOverSlices) {
  device().is_cpu() ? for_each_instruction_set([] { check_random_pools(Device()); }) : check_random_pools(device());
}

TEST_P(Images, PoolsAtTiesNaNsAndSmallInputs) {
  const Tensor x = values({1, 1, NAN, 5, -INFINITY, -INFINITY}).view(1, 6).detach().requires_grad_(),
               y = max_pool1d(x, 2);
  EXPECT_TRUE(has_values(y, {1, NAN, -INFINITY}));
  y.backward(ones_like(y));
  EXPECT_TRUE(has_values(x.grad(), {1, 0, 1, 0, 1, 0}));
  const Tensor many = x.detach().repeat(1, 30);
  EXPECT_TRUE(is_close(max_pool1d(many, 2), y.repeat(1, 30)));
  EXPECT_TRUE(has_values(adaptive_max_pool1d(many, 2), {NAN, NAN}));
  const Tensor pair = values({2, 4}).view(1, 2).detach().requires_grad_(), wider = adaptive_avg_pool1d(pair, 3);
  EXPECT_TRUE(has_values(wider, {2, 3, 4}));
  EXPECT_TRUE(has_values(grad({wider.sum()}, {pair})[0], {1.5, 1.5}));
  EXPECT_TRUE(has_values(adaptive_max_pool1d(pair, 3), {2, 4, 4}));
}

TEST(CpuImages, LongSumsKeepTheirLaterTerms) {
  const Tensor line = full({1, 4, 100'000}, 0.3F), weight = ones({4, 4, 3}).requires_grad_();
  EXPECT_TRUE(has_values(adaptive_avg_pool1d(line[0][0].view(1, -1), 2), {0.3, 0.3}, {1e-6}));
  for (const Tensor& x : {line, line.view(-1, 4, 10)}) {
    const Tensor y = conv1d(x, weight, {}, {});
    const double expected = 0.03 * static_cast<double>(y.numel()) / 4;
    EXPECT_TRUE(is_close(grad({0.1F * y.sum()}, {weight})[0], full_like(weight, expected), {2e-5}));
  }
}

TEST_P(Images, PadTakesAnyTypeAndCuts) {
  const Tensor x = arange(1, 5, here(DType::u8));
  EXPECT_TRUE(has_values(pad(x, {2, -1}, {.mode = "replicate"}), {1, 1, 1, 2, 3}));
  EXPECT_TRUE(has_values(pad(x, {-1, 2}, {.mode = "reflect"}), {2, 3, 4, 3, 2}));
  EXPECT_TRUE(has_values(pad(x, {-1, 2}, {.mode = "circular"}), {2, 3, 4, 2, 3}));
  EXPECT_TRUE(has_values(nn::ConstantPad1d({0, 1}, 9)(x), {1, 2, 3, 4, 9}));
  EXPECT_EQ(nn::ZeroPad2d(1)(x.view(2, 2)).shape(), (Shape{4, 4}));
}

TEST(BadImages, AreRefusedWithTheValues) {
  const Tensor x = zeros({2, 3, 5, 5}), w = zeros({4, 3, 3, 3});
  EXPECT_REFUSED(conv2d(zeros({2, 5, 5, 3}), w), "conv2d", "5 channels", "takes 3", "permute");
  EXPECT_REFUSED(conv2d(x[0][0], w), "[batch, channels, height, width]", "[5, 5]");
  EXPECT_REFUSED(conv2d(x, w[0]), "the weight must be", "[3, 3, 3]");
  EXPECT_REFUSED(conv2d(x, w, zeros({3})), "the bias must be [4]");
  EXPECT_REFUSED(conv2d(x.to(DType::u8), w), "floating-point", "u8");
  EXPECT_REFUSED(conv2d(x.to(DType::f64), w), "f64", "f32");
  EXPECT_REFUSED(conv2d(x, w, {}, {.stride = 0}), "stride must be from 1", "[0]");
  EXPECT_REFUSED(conv2d(x, w, {}, {.stride = {1, 2, 3}}), "one number or two", "[1, 2, 3]");
  EXPECT_REFUSED(conv2d(x, w, {}, {.padding = -1}), "padding must be from 0");
  EXPECT_REFUSED(conv2d(x, w, {}, {.padding = "full"}), "same", "full");
  EXPECT_REFUSED(conv2d(x, w, {}, {.stride = 2, .padding = "same"}), "stride of 1");
  EXPECT_REFUSED(conv2d(x, w, {}, {.dilation = 3}), "spans 7", "axis of 5");
  EXPECT_REFUSED(conv2d(x, w, {}, {.groups = 3}), "groups", "[4, 3, 3, 3]");
  EXPECT_REFUSED(conv_transpose2d(x, w.transpose(0, 1), {}, {.output_padding = 1}), "output_padding [1]");
  EXPECT_REFUSED(conv_transpose2d(x, w.transpose(0, 1), {}, {.padding = 4}), "leaves nothing");
  EXPECT_REFUSED(max_pool2d(x, 6), "max_pool2d", "spans 6");
  EXPECT_REFUSED(max_pool2d(x, 2, {.padding = 2}), "at most half");
  EXPECT_REFUSED(max_pool1d(zeros({1, 1}), 2, {.padding = 1, .dilation = 2}), "only padding");
  EXPECT_REFUSED(avg_pool2d(x, 2, {.divisor_override = 0}), "cannot be 0");
  EXPECT_REFUSED(adaptive_avg_pool2d(x, 0), "output_size");
  EXPECT_REFUSED(pad(x, {1}), "two amounts", "[1]");
  EXPECT_REFUSED(pad(x, {5, 0}, {.mode = "reflect"}), "under its axis's size", "[5, 0]");
  EXPECT_REFUSED(pad(x, {-3, -3}), "more is cut");
  EXPECT_REFUSED(pad(x, {1, 1}, {.mode = "edge"}), "replicate", "edge");
  EXPECT_REFUSED(nn::Conv2d(3, 4, 3, {.groups = 2}), "Conv2d", "3, 4 and 2");
  EXPECT_REFUSED(nn::Conv1d(3, 4, {3, 3}), "Conv1d", "one number");
  EXPECT_REFUSED(nn::Conv2d(3, 4, 3, {.padding_mode = "wrap"}), "wrap");
  EXPECT_REFUSED(nn::ZeroPad2d({1, 2}), "one amount or 4");
}

TEST(HostImages, WindowsMayBeFarLargerThanTheImage) {
  constexpr std::int64_t far = 1 << 30;
  EXPECT_EQ(max_pool2d(ones({1, 9, 9}), far, {.stride = 1, .padding = far / 2}).sum().item<int>(), 100);
  const Tensor y = conv2d(ones({4, 32, 8, 8}), ones({32, 32, 3, 3}), {}, {.stride = far, .padding = far});
  EXPECT_TRUE(has_values(y[{0, 0}], {0, 0, 0, 0, 288, 0, 0, 0, 0}));
}

}  // namespace
}  // namespace sheaf::test
