#include <sheaf/sheaf.h>

#include <clocale>
#include <cmath>
#include <locale>

#include "nn/modules/positive_scale.h"
#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Extractor);

nn::NormalParamExtractor with_mapping(const std::string& name) {
  return nn::NormalParamExtractor({.scale_mapping = name});
}

TEST_P(Extractor, EachMappingHoldsFarFromZero) {
  const struct {
    const char* mapping;
    std::vector<double> scale, grad;
  } rows[] = {{"biased_softplus", {0.01, 1, 30.535459}, {0, 0.6284233, 1}},
              {"biased_softplus_100", {70, 100, 130}, {1, 1, 1}},
              {"biased_softplus_2.0_0.5", {0.5, 2, 31.747518}, {0, 0.7768699, 1}},
              {"softplus", {1e-4, std::log(2), 30}, {0, 0.5, 1}},
              {"exp", {1e-4, 1, std::exp(30)}, {0, 1, std::exp(30)}},
              {"expln", {1e-4, 1, 1 + std::log(31)}, {0, 1, 1.0 / 31}},
              {"relu", {1e-4, 1e-4, 30}, {0, 0, 1}},
              {"none", {1e-4, 1e-4, 30}, {0, 0, 1}}};
  for (const auto& row : rows) {
    SCOPED_TRACE(row.mapping);
    const Tensor x = values({7, 8, 9, -30, 0, 30}).requires_grad_();
    const auto [loc, scale] = with_mapping(row.mapping)(x);
    (3 * loc + scale).sum().backward();
    EXPECT_TRUE(has_values(loc, {7, 8, 9}) && has_values(x.grad()[Slice(0, 3)], {3, 3, 3}));
    EXPECT_TRUE(has_values(scale, row.scale));
    EXPECT_TRUE(has_values(x.grad()[Slice(3, 6)], row.grad));
    EXPECT_TRUE(has_values(std::get<1>(with_mapping(row.mapping)(values({0, NAN}))), {NAN}));
  }
}

TEST_P(Extractor, TheKernelMatchesItsDefinition) {
  check_property([] {
    const char* mappings[] = {"biased_softplus_1.5", "softplus", "exp", "expln", "relu", "none"};
    const detail::PositiveScale mapping("test", mappings[choose(0, 5)], 0.4375);
    const DType dtype =
        std::array{DType::f16, DType::bf16, DType::f32, DType::f64}[static_cast<std::size_t>(choose(0, 3))];
    Shape shape = any_shape(0, 3);
    shape.push_back(choose(0, 1) == 0 ? choose(0, 13) : 16 * choose(1, 10) + choose(0, 1));
    const Tensor strided = any_tensor(shape, device());
    strided.copy_(3 * sin(strided));
    const Tensor x = (choose(0, 1) == 0 ? strided.contiguous() : strided).to(dtype).requires_grad_();
    const Tensor exact = x.detach().to(DType::f64).requires_grad_();

    const auto [loc, scale] = mapping.extract(x);
    const auto halves = split_with_sizes(exact, {loc.size(-1), shape.back() / 2}, -1);
    const std::vector<Tensor> actual = {loc, scale}, expected = {halves[0], mapping.composed(halves[1])};
    const double unit =
        dtype == DType::f64 ? 1e-14 : (dtype == DType::f32 ? 1e-6 : (dtype == DType::f16 ? 0x1p-10 : 0x1p-7));
    const int unused = choose(0, 2);
    std::vector<Tensor> roots, weights;
    for (std::size_t i = 0; i < 2; ++i) {
      require(is_close(actual[i], expected[i], {unit, 0}));
      if (std::cmp_equal(i, unused)) continue;
      roots.insert(roots.end(), {actual[i], expected[i]});
      weights.insert(weights.end(), 2, any_tensor(actual[i].shape(), device()) % 7);
    }
    backward(roots, weights);
    require(is_close(x.grad(), exact.grad(), {unit, 0}));
  });
}

TEST_P(Extractor, LargeInputsMatchTheDefinition) {
  const detail::PositiveScale mapping("test", "biased_softplus", 1e-4);
  for (const Shape& shape : {Shape{600, 256}, Shape{12'000, 13}, Shape{150'001}}) {
    const Tensor x = randn(shape, {.device = device(), .requires_grad = true});
    const auto [loc, scale] = mapping.extract(x);
    const auto halves = split_with_sizes(x, {loc.size(-1), scale.size(-1)}, -1);
    const Tensor expected = mapping.composed(halves[1]);
    EXPECT_TRUE(is_close(scale, expected));
    EXPECT_TRUE(
        is_close(grad({loc, scale}, {x}, {{loc, scale}})[0], grad({halves[0], expected}, {x}, {{loc, scale}})[0]));
  }
}

TEST_P(Extractor, Shapes) {
  const nn::NormalParamExtractor extract;
  const auto shapes = [&](const Shape& shape) {
    const auto [loc, scale] = extract(zeros(shape, here()));
    return std::pair(loc.shape(), scale.shape());
  };
  EXPECT_EQ(shapes({0, 4}), std::pair(Shape{0, 2}, Shape{0, 2}));
  EXPECT_EQ(shapes({3, 0}), std::pair(Shape{3, 0}, Shape{3, 0}));
  EXPECT_EQ(shapes({3, 1}), std::pair(Shape{3, 1}, Shape{3, 0}));
  EXPECT_EQ(shapes({5}), std::pair(Shape{3}, Shape{2}));
  EXPECT_REFUSED(shapes({}), "NormalParamExtractor", "scalar");
  EXPECT_REFUSED(extract(zeros({2}, here(DType::i64))), "NormalParamExtractor", "i64");
  const Tensor x = zeros({2, 4}, here());
  EXPECT_EQ(std::get<0>(extract(x)).data<float>(), x.data<float>());
}

TEST_P(Extractor, FurtherInputsPassThrough) {
  const nn::LSTM lstm(3, 4, {.device = device()});
  const Tensor x = randn({4, 2, 3}, {.device = device()});
  const auto [steps, state] = lstm(x);
  const auto [loc, scale, same] = nn::NormalParamExtractor()(steps, state);
  EXPECT_TRUE(std::get<1>(same).is_same(std::get<1>(state)));
  EXPECT_EQ((nn::Sequential{lstm, nn::NormalParamExtractor()}(x)), Tuple::of(loc, scale, state));
}

TEST_P(Extractor, CustomMappingsAreClampedAndDifferentiable) {
  nn::add_custom_mapping("squared", [](const Tensor& x) { return x * x; });
  const Tensor x = values({0, 0, 0.1F, 3}).requires_grad_();
  const Tensor scale = std::get<1>(nn::NormalParamExtractor({.scale_mapping = "squared", .scale_lb = 0.5})(x));
  EXPECT_TRUE(has_values(scale, {0.5, 9}));
  EXPECT_TRUE(has_values(grad({scale.sum()}, {x})[0], {0, 0, 0, 6}));
  EXPECT_REFUSED(nn::add_custom_mapping("exp", relu), "built in");
}

TEST(ScaleMappings, BadNamesAreRefused) {
  EXPECT_REFUSED(with_mapping("softpuls"), R"(did you mean "softplus")", "expln");
  EXPECT_REFUSED(with_mapping("biased_softplus_0.005"), "0.005", "floor 0.01");
  for (const std::string tail : {"_x", "_", "_1,5", "_1_", "_1_0_0", "_nan", "_inf", "1"}) {
    EXPECT_REFUSED(with_mapping("biased_softplus" + tail), "biased_softplus" + tail, "numbers such as 1.5");
  }
}

TEST(ScaleMappings, DoNotDependOnTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale usual = std::locale::global(std::locale(std::locale(), new DecimalComma));
  std::setlocale(LC_NUMERIC, "de_DE.UTF-8");  // C's functions too, where that locale is installed.
  const Tensor scale = std::get<1>(with_mapping("biased_softplus_2.5_0.25")(tensor({0.F, 0.F, 0.F, -99.F})));
  std::locale::global(usual);
  EXPECT_TRUE(has_values(scale, {2.5, 0.25}));
}

}  // namespace
}  // namespace sheaf::test
