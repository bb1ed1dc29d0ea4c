#include <algorithm>
#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Matrices);

TEST_P(Matrices, EinsumBroadcastsAndTakesIntegers) {
  const Tensor a = arange(6, here(DType::i64)).view(2, 3), x = a.to(DType::f32);
  EXPECT_TRUE(has_values(einsum("ij,kj->ik", a, a), {5, 14, 14, 50}));
  EXPECT_EQ(einsum("ij,kj", a, a).dtype(), DType::i64);
  EXPECT_TRUE(has_values(einsum("ij,ij->i", x, x[Slice(0, 1)]), {5, 14}));
  EXPECT_TRUE(has_values(einsum("ij,jk", x, ones({1, 2}, here())), {3, 3, 12, 12}));
  EXPECT_TRUE(has_values(einsum("i,j", x[0], x[1][Slice(0, 2)]), {0, 0, 3, 4, 6, 8}));
  EXPECT_TRUE(has_values(einsum("ba", x), {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(has_values(einsum("...j->j", x), {3, 5, 7}));
  EXPECT_TRUE(has_values(einsum(",i", x[1][0], x[0]), {0, 3, 6}));
  EXPECT_EQ(einsum("a...c,...cd->d...a", ones({2, 5, 1, 3}, here()), ones({4, 3, 6}, here())).shape(),
            (Shape{6, 5, 4, 2}));
}

TEST_P(Matrices, CholeskySolvesAndRefusesWhatIsNotDefinite) {
  const Tensor root = randn({3, 12, 12}, {DType::f64, device()}), a = matmul(root, root.mT()) + eye(12, root.options());
  const Tensor b = randn({12, 2}, {DType::f64, device()});
  for (const bool upper : {false, true})
    EXPECT_TRUE(is_close(matmul(a, cholesky_solve(b, cholesky(a, {upper}), {upper})), b.expand(3, 12, 2), {0, 1e-12}));
  EXPECT_REFUSED(cholesky(values({1, 0, 0, 1, 1, 2, 2, 1}).view(2, 2, 2)).cpu(), "not positive definite", "order 2");
}

TEST_P(Matrices, SearchesAndQuantilesAtTheirEdges) {
  const Tensor sorted = values({1, 2, 2, INFINITY, NAN}), wanted = values({0, 2, INFINITY, NAN});
  EXPECT_TRUE(has_values(searchsorted(sorted, wanted), {0, 1, 3, 4}));
  EXPECT_TRUE(has_values(searchsorted(sorted, wanted, {.right = true}), {0, 3, 4, 5}));
  EXPECT_TRUE(has_values(searchsorted(arange(4, here(DType::i64)), 1.5), {2}));
  EXPECT_TRUE(has_values(searchsorted(values({0.1F, 0.2F}), 0.1, {.right = true}), {1}));
  const Tensor x = values({4, 1, 2, 8, 0, NAN, 1, 2}).view(2, 4);
  EXPECT_TRUE(has_values(quantile(x, 0.5, 1), {3, NAN}));
  EXPECT_TRUE(has_values(quantile(x, values({0, 1}), 1), {1, NAN, 8, NAN}));
  for (const auto& [way, expected] : {std::pair("lower", 2), {"higher", 4}, {"midpoint", 3}, {"nearest", 2}})
    EXPECT_TRUE(has_values(quantile(x[0], 0.4, {}, {.interpolation = way}), {double(expected)})) << way;
  EXPECT_REFUSED(quantile(x, values({0.5, -0.5})).cpu(), "each q must be from 0 to 1");
}

TEST_P(Matrices, TrianglesAndCrossProductsKeepTheirType) {
  const Tensor causal = tril(ones({2, 2}, here(DType::boolean))), axes = eye(3, here(DType::i64));
  EXPECT_EQ(causal.dtype(), DType::boolean);
  EXPECT_TRUE(has_values(causal, {1, 0, 1, 1}));
  EXPECT_TRUE(has_values(triu(full({2, 2}, -INFINITY, here()), 1), {0, -INFINITY, 0, 0}));
  EXPECT_TRUE(has_values(triu(ones({1, 2}, here()), INT64_MIN), {1, 1}));
  EXPECT_TRUE(has_values(cross(axes[0], axes[1]), {0, 0, 1}));
}

TEST(CpuMatrices, LongCausalAttentionGoesInBlocks) {
  for (const std::int64_t keys : {200, 330}) {
    const auto leaf = [](const Shape& shape) { return randn(shape, {.dtype = DType::f64, .requires_grad = true}); };
    const Tensors x = {leaf({2, 300, 4}), leaf({2, keys, 4}), leaf({keys, 3}), leaf({keys})};
    const Tensor later = triu(full({300, keys}, -INFINITY), 1);
    const Tensor actual = scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .is_causal = true}),
                 expected = matmul(softmax(matmul(x[0], x[1].mT()) / 2 + x[3] + later, -1), x[2]);
    EXPECT_TRUE(is_close(actual, expected, {0, 1e-13}));
    const Tensors slopes = grad({square(actual).sum()}, x), right = grad({square(expected).sum()}, x);
    for (std::size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(is_close(slopes[i], right[i], {0, 1e-11})) << i;
  }
}

TEST(CpuMatrices, LargeProductsInBf16AreTheF32ResultRounded) {
  const auto factor = [](const Shape& shape) { return randn(shape, {.dtype = DType::bf16, .requires_grad = true}); };
  const Tensors x = {factor({270, 300}), factor({260, 300}), factor({260})};
  Tensors wide = placed(x, Device(), DType::f32);
  for (Tensor& leaf : wide) leaf = leaf.detach().requires_grad_();
  const auto result = [](const Tensors& own) { return linear(own[0], own[1], own[2]); };
  EXPECT_TRUE(is_close(result(x), result(wide), {0x1p-8, 1e-4}));
  // The second pass adds to the first.
  for (int twice = 0; twice < 2; ++twice) {
    const Tensor seed = randn({270, 260}, {.dtype = DType::bf16});
    result(x).backward(seed), result(wide).backward(seed);
  }
  for (std::size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(is_close(x[i].grad(), wide[i].grad(), {0x1p-8, 0.26})) << i;
}

TEST(BadMatrices, AreRefusedWithTheValues) {
  const Tensor x = ones({2, 3}), square = eye(3);
  EXPECT_REFUSED(einsum("ij,jk", x), "2 operands, but 1");
  EXPECT_REFUSED(einsum("ijk", x), R"("ijk")", "[2, 3]");
  EXPECT_REFUSED(einsum("ij,ij", x, square), "sizes of 2 and 3 for i");
  EXPECT_REFUSED(einsum("ii", x), "two sizes");
  EXPECT_REFUSED(einsum("ij->ik", x), "k in its output");
  EXPECT_REFUSED(einsum("i1", x), "only letters");
  EXPECT_REFUSED(einsum("", Tensors()), "0 were given");
  EXPECT_REFUSED(cross(x, x, 0), "size 3", "[2, 3]");
  EXPECT_REFUSED(tril(x[0]), "tril", "[3]");
  EXPECT_REFUSED(cholesky(x), "square", "[2, 3]");
  EXPECT_REFUSED(solve_triangular(square, square, {}), ".upper");
  EXPECT_REFUSED(solve_triangular(square, x, {.upper = true}), "[3, 3]", "[2, 3]");
  EXPECT_REFUSED(searchsorted(x, square), "[2, 3]", "[3, 3]");
  EXPECT_REFUSED(quantile(x, 50), "from 0 to 1, got 50");
  EXPECT_REFUSED(quantile(x, 0.5, 0, {.interpolation = "cubic"}), "cubic");
  EXPECT_REFUSED(scaled_dot_product_attention(x, x, square), "[2, 3], [2, 3] and [3, 3]");
  EXPECT_REFUSED(scaled_dot_product_attention(x, x, x, {.attn_mask = square}), "broadcast to [2, 2]");
}

TEST(HostMatrices, LongOnesKeepTheirTriangles) {
  for (const Shape& shape : {Shape{2, 3, 90}, Shape{2, 90, 3}, Shape{90, 0}}) {
    const Tensor x = randn(shape), offsets = arange(x.size(-1)) - arange(x.size(-2)).unsqueeze(1);
    for (const int diagonal : {-200, -89, -40, -2, 0, 1, 40, 88, 200}) {
      EXPECT_TRUE(equal(tril(x, diagonal), where(offsets <= diagonal, x, 0))) << shape << diagonal;
      EXPECT_TRUE(equal(triu(x, diagonal), where(offsets >= diagonal, x, 0))) << shape << diagonal;
    }
  }
}

}  // namespace
}  // namespace sheaf::test
