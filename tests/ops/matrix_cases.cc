#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

/// Well conditioned, and with the gradient of a symmetric matrix.
Tensor definite(const Tensor& x) { return x + x.mT() + 10 * eye(x.size(-1), x.options()); }
Tensor steady(const Tensor& x) { return x + 4 * eye(x.size(-1), x.options()); }

}  // namespace

std::vector<Case> matrix_cases() {
  const Input batch = {{3, 4}}, squares = fixed({{5, 4, 4}, -1, 1}, 2), heads = {{2, 3, 5, 4}, -1, 1};
  return {
      {"tril", {{{2, 3, 4}}}, CALL(tril(x[0])), "x[0].tril()"},
      {"triu", {batch}, CALL(Tuple::of(triu(x[0], 1), triu(x[0], -1))), "x[0].triu(1), x[0].triu(-1)"},
      {"diagonal",
       {{{2, 3, 4}}},
       CALL(Tuple::of(diagonal(x[0], 1, 1, 2), diagonal(x[0], -1, -1, 0))),
       "x[0].diagonal(1, 1, 2), x[0].diagonal(-1, -1, 0)"},
      {"diag_embed", {fixed(batch, 1)}, CALL(diag_embed(x[0])), "x[0].diag_embed()"},
      {"cross", {fixed({{2, 4, 3}}, 1), fixed({{1, 4, 3}}, 1)}, CALL(cross(x[0], x[1])), "torch.linalg.cross(*x)"},
      {"normalize", {batch}, CALL(normalize(x[0])), "F.normalize(x[0])"},
      {"searchsorted",
       {{{3, 4}, 0.125, 1}, {{3, 5}, 0, 3}},
       CALL(searchsorted(sort(x[0]).values, x[1])),
       "torch.searchsorted(x[0].sort().values, x[1])"},
      {"bucketize",
       {integers({3, 5}, 0, 8), integers({4}, 0, 3)},
       CALL(bucketize(x[0], cumsum(x[1], 0), {.right = true})),
       "torch.bucketize(x[0], x[1].cumsum(0), right=True)"},
      {"quantile", {{{3, 5}}}, CALL(quantile(x[0], 0.375, -1)), "x[0].quantile(0.375, -1)"},
      {"several quantiles",
       {{{3, 5}}, fixed(integers({2}, 0, 9), 1)},
       CALL(quantile(x[0], x[1] / 8, {}, {.keepdim = true})),
       "x[0].quantile((x[1] / 8).to(x[0].dtype), keepdim=True)"},
      {"nearest quantile",
       {{{3, 5}}},
       CALL(quantile(x[0], 0.625, 0, {.interpolation = "nearest"})),
       R"(x[0].quantile(0.625, 0, interpolation="nearest"))"},
      {"einsum",
       {{{2, 3, 4}}, weights({2, 5, 4})},
       CALL(einsum("bik, bjk -> jbi", x[0], x[1])),
       R"(torch.einsum("bik, bjk -> jbi", *x))"},
      {"einsum of three",
       {batch, weights({4, 5}), {{3, 5}}},
       CALL(einsum("...i,ij,...j", x)),
       R"(torch.einsum("...i,ij,...j", *x))"},
      {"einsum of one",
       {{{3, 4, 4}}},
       CALL(Tuple::of(einsum("bii", x[0]), einsum("bij->jb", x[0]))),
       R"(torch.einsum("bii", *x), torch.einsum("bij->jb", *x))"},
      {"cholesky", {squares}, CALL(cholesky(definite(x[0]))), "torch.linalg.cholesky(definite(x[0]))"},
      {"solve_triangular",
       {squares, fixed({{5, 4, 2}}, 2)},
       CALL(solve_triangular(steady(x[0]), x[1], {.upper = false})),
       "torch.linalg.solve_triangular(steady(x[0]), x[1], upper=False)"},
      {"solve_triangular from the right",
       {fixed(batch, 1), fixed({{4, 4}, -0.125, 0.125}, 2)},
       CALL(solve_triangular(x[1], x[0], {.upper = true, .left = false, .unitriangular = true})),
       "torch.linalg.solve_triangular(x[1], x[0], upper=True, left=False, unitriangular=True)"},
      // Attention
      {"attention",
       {heads, heads, heads},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2])),
       "F.scaled_dot_product_attention(*x)"},
      {"causal attention",
       {heads, heads, heads},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.25})),
       "F.scaled_dot_product_attention(*x, is_causal=True, scale=0.25)"},
      {"masked attention",
       {heads, {{2, 1, 6, 4}, -1, 1}, {{2, 1, 6, 7}}, mask({5, 6})},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]})),
       "F.scaled_dot_product_attention(*x)"},
      {"grouped attention",
       {{{3, 4, 5, 6}, -1, 1}, {{3, 2, 5, 6}, -1, 1}, {{3, 2, 5, 6}}, {{5, 5}}},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .enable_gqa = true})),
       "F.scaled_dot_product_attention(*x, enable_gqa=True)"},
  };
}

}  // namespace sheaf::test
