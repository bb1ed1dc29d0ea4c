#include "tests/ops/cases.h"
#include "tests/ops/substitution.h"

namespace sheaf::test {
namespace {

std::int64_t channels(const Tensor& x) { return x.dim() > 1 ? x.size(1) : 1; }

/// The result while training, and the running statistics after that.
template <class Norm>
Value train(const Tensors& x, std::optional<double> momentum) {
  const Norm norm =
      with(Norm(channels(x[0]), {.momentum = momentum, .device = x[0].device(), .dtype = x[0].dtype()}), x, 1);
  const Tensor result = norm(x[0]);
  return Tuple::of(result, norm.running_mean, norm.running_var);
}

Value evaluate(const Tensors& x) {
  auto norm = with(nn::BatchNorm2d(channels(x[0]), {.device = x[0].device()}), x, 3);
  norm.running_mean = x[1].to(x[0].dtype()), norm.running_var = x[2].to(x[0].dtype());
  norm.eval();
  return norm(x[0]);
}

}  // namespace

std::vector<Case> image_cases() {
  const Input images = {{2, 3, 6, 7}}, lines = {{2, 3, 9}}, each = {{3}};
  return {
      {"conv2d", {images, weights({4, 3, 3, 3}, 2), {{4}}}, CALL(conv2d(x[0], x[1], x[2])), "F.conv2d(*x)"},
      {"strided conv2d",
       {images, weights({4, 3, 3, 2}, 2)},
       CALL(conv2d(x[0], x[1], {}, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {1, 2}})),
       "F.conv2d(*x, None, (2, 3), (1, 2), (1, 2))"},
      {"grouped conv2d",
       {{{3, 4, 5, 7}}, weights({6, 2, 2, 3}, 2), {{6}}},
       CALL(conv2d(x[0], x[1], x[2], {.padding = "same", .groups = 2})),
       R"(F.conv2d(*x, padding="same", groups=2))"},
      {"depthwise conv2d",
       {images, weights({3, 1, 3, 3}, 2)},
       CALL(conv2d(x[0], x[1], {}, {.padding = 1, .groups = channels(x[0])})),
       "F.conv2d(*x, padding=1, groups=x[0].size(1))"},
      {"pointwise conv2d", {images, weights({4, 3, 1, 1}, 2), {{4}}}, CALL(conv2d(x[0], x[1], x[2])), "F.conv2d(*x)"},
      {"conv2d of one image",
       {{{3, 6, 7}}, weights({4, 3, 3, 3}, 2)},
       CALL(conv2d(x[0], x[1], {}, {.stride = 2})),
       "F.conv2d(*x, stride=2)"},
      {"conv1d",
       {lines, weights({4, 3, 5}, 1), {{4}}},
       CALL(conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1})),
       "F.conv1d(*x, 2, 1)"},
      {"conv_transpose2d",
       {{{2, 3, 4, 5}}, weights({3, 6, 3, 3}, 2), {{6}}},
       CALL(conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .output_padding = {1, 0}})),
       "F.conv_transpose2d(*x, 2, 1, (1, 0))"},
      {"conv_transpose1d",
       {{{3, 4, 5}}, weights({4, 2, 2}, 1)},
       CALL(conv_transpose1d(x[0], x[1], {}, {.output_padding = 2, .groups = 2, .dilation = 3})),
       "F.conv_transpose1d(*x, None, 1, 0, 2, 2, 3)"},
      // Pools
      {"max_pool2d", {images}, CALL(max_pool2d(x[0], 2)), "F.max_pool2d(x[0], 2)"},
      {"overlapping max_pool2d",
       {images},
       CALL(max_pool2d(x[0], 3, {.stride = 2, .padding = 1})),
       "F.max_pool2d(x[0], 3, 2, 1)"},
      {"dilated max_pool1d",
       {lines},
       CALL(max_pool1d(x[0], 3, {.stride = 3, .padding = 1, .dilation = 2, .ceil_mode = true})),
       "F.max_pool1d(x[0], 3, 3, 1, 2, True)"},
      {"avg_pool2d", {images}, CALL(avg_pool2d(x[0], 2)), "F.avg_pool2d(x[0], 2)"},
      {"padded avg_pool2d",
       {images},
       CALL(avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true})),
       "F.avg_pool2d(x[0], 3, 2, 1, True)"},
      {"avg_pool1d",
       {lines},
       CALL(avg_pool1d(x[0], 4, {.stride = 2, .padding = 2, .count_include_pad = false})),
       "F.avg_pool1d(x[0], 4, 2, 2, False, False)"},
      {"adaptive_avg_pool2d", {images}, CALL(adaptive_avg_pool2d(x[0], {4, 3})), "F.adaptive_avg_pool2d(x[0], (4, 3))"},
      {"global adaptive_avg_pool2d", {images}, CALL(adaptive_avg_pool2d(x[0], 1)), "F.adaptive_avg_pool2d(x[0], 1)"},
      {"adaptive_max_pool2d", {images}, CALL(adaptive_max_pool2d(x[0], {4, 3})), "F.adaptive_max_pool2d(x[0], (4, 3))"},
      // Padding
      {"pad", {images}, CALL(pad(x[0], {1, 2, -1, 3}, {.value = 0.5})), "F.pad(x[0], (1, 2, -1, 3), value=0.5)"},
      {"reflected pad",
       {images},
       CALL(pad(x[0], {1, 2, 4, 3}, {.mode = "reflect"})),
       R"(F.pad(x[0], (1, 2, 4, 3), "reflect"))"},
      {"replicated pad",
       {images},
       CALL(pad(x[0], {4, 4, 4, 4}, {.mode = "replicate"})),
       R"(F.pad(x[0], (4, 4, 4, 4), "replicate"))"},
      {"circular pad", {lines}, CALL(pad(x[0], {3, 2}, {.mode = "circular"})), R"(F.pad(x[0], (3, 2), "circular"))"},
      // Norms
      {"BatchNorm2d",
       {images, each, each},
       CALL(train<nn::BatchNorm2d>(x, 0.1)),
       "train(nn.BatchNorm2d(x[0].size(1)), x)"},
      {"BatchNorm1d",
       {{{5, 3}}, each, each},
       CALL(train<nn::BatchNorm1d>(x, std::nullopt)),
       "train(nn.BatchNorm1d(x[0].size(1), momentum=None), x)"},
      {"plain BatchNorm1d",
       {lines},
       CALL(nn::BatchNorm1d(channels(x[0]), {.affine = false, .track_running_stats = false})(x[0])),
       "F.batch_norm(x[0], None, None, training=True)"},
      {"BatchNorm2d after eval",
       {images, integers({3}, -2, 3), integers({3}, 1, 4), each, each},
       CALL(evaluate(x)),
       "F.batch_norm(x[0], x[1].to(x[0].dtype), x[2].to(x[0].dtype), *x[3:])"},
      {"GroupNorm",
       {{{3, 4, 5, 2}}, {{4}}, {{4}}},
       CALL(with(nn::GroupNorm(2, channels(x[0])), x, 1)(x[0])),
       "F.group_norm(x[0], 2, *x[1:])"},
      {"GroupNorm of long rows",
       {{{1, 4, 3, 6}}, {{4}}, {{4}}},
       CALL(with(nn::GroupNorm(2, channels(x[0])), x, 1)(x[0])),
       "F.group_norm(x[0], 2, *x[1:])"},
      {"GroupNorm of features",
       {{{3, 8}}, {{8}}, {{8}}},
       CALL(with(nn::GroupNorm(2, channels(x[0])), x, 1)(x[0])),
       "F.group_norm(x[0], 2, *x[1:])"},
  };
}

}  // namespace sheaf::test
