#include <cmath>

#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

Value pair(const auto& two) {
  const auto& [first, second] = two;
  return Tuple::of(first, second);
}

}  // namespace

std::vector<Case> tensor_cases() {
  const Input matrix = {{3, 4}}, cube = {{2, 3, 4}};
  return {
      // Views
      {"view", {cube}, CALL(x[0].view({4, -1})), "x[0].view(4, -1)"},
      {"reshape copies", {cube}, CALL(x[0].transpose(0, 2).reshape({-1, 6})), "x[0].transpose(0, 2).reshape(-1, 6)"},
      {"flatten", {cube}, CALL(x[0].flatten(1)), "x[0].flatten(1)"},
      {"squeeze",
       {{{1, 3, 1}}},
       CALL(Tuple::of(x[0].squeeze(), x[0].squeeze(-1), x[0].squeeze(1))),
       "x[0].squeeze(), x[0].squeeze(-1), x[0].squeeze(1)"},
      {"unsqueeze", {matrix}, CALL(x[0].unsqueeze(-2)), "x[0].unsqueeze(-2)"},
      {"permute", {cube}, CALL(x[0].permute({2, 0, -2})), "x[0].permute(2, 0, -2)"},
      {"t", {matrix}, CALL(x[0].t()), "x[0].t()"},
      {"expand", {{{3, 1}}}, CALL(x[0].expand({2, -1, 4})), "x[0].expand(2, -1, 4)"},
      {"narrow", {cube}, CALL(x[0].narrow(2, -3, 2)), "x[0].narrow(2, -3, 2)"},
      {"select", {cube}, CALL(x[0].select(1, -1)), "x[0].select(1, -1)"},
      {"slice", {cube}, CALL(slice(x[0], -1, Slice(1, 99, 2))), "x[0][..., 1:99:2]"},
      {"copies", {cube}, CALL(x[0].transpose(0, 1).contiguous().clone()), "x[0].transpose(0, 1).contiguous().clone()"},
      // Indexing
      {"basic index", {cube}, CALL(x[0][{-1, none, Slice(none, none, 2), ellipsis}]), "x[0][-1, None, ::2, ...]"},
      {"empty slice", {cube}, CALL(x[0][{ellipsis, Slice(3, 1)}]), "x[0][..., 3:1]"},
      {"rows", {cube, positions({5}, -2, 2)}, CALL(x[0][x[1]]), "x[0][x[1]]"},
      {"neighbouring tensors",
       {cube, positions({2, 1}, 0, 3), positions({3}, 0, 4)},
       CALL(x[0][{Slice(), x[1], x[2]}]),
       "x[0][:, x[1], x[2]]"},
      {"separated tensors",
       {cube, positions({5}, 0, 2), positions({5}, -4, 4)},
       CALL(x[0][{x[1], Slice(1, none), x[2]}]),
       "x[0][x[1], 1:, x[2]]"},
      {"position and tensor", {cube, positions({5}, 0, 4)}, CALL(x[0][{1, Slice(), x[1]}]), "x[0][1, :, x[1]]"},
      {"mask", {cube, mask({2, 3})}, CALL(x[0][x[1]]), "x[0][x[1]]"},
      {"last mask", {cube, mask({4})}, CALL(x[0][{ellipsis, x[1]}]), "x[0][..., x[1]]"},
      {"nonzero", {mask({2, 3, 4})}, CALL(nonzero(x[0])), "x[0].nonzero()"},
      {"index_select", {cube, positions({5}, 0, 3)}, CALL(x[0].index_select(1, x[1])), "x[0].index_select(1, x[1])"},
      {"gather", {cube, positions({2, 2, 6}, 0, 4)}, CALL(x[0].gather(2, x[1])), "x[0].gather(2, x[1])"},
      {"scatter",
       {matrix, matrix, positions({3, 1}, 0, 4)},
       CALL(scatter(x[0], 1, x[2], x[1].narrow(1, 0, 1))),
       "x[0].scatter(1, x[2], x[1][:, :1])"},
      {"scatter a number",
       {matrix, positions({3, 2}, 0, 4)},
       CALL(scatter(x[0], 1, x[1], 7)),
       "x[0].scatter(1, x[1], 7)"},
      {"scatter_add",
       {matrix, {{5, 4}}, positions({5, 4}, 0, 3)},
       CALL(scatter_add(x[0], 0, x[2], x[1])),
       "x[0].scatter_add(0, x[2], x[1])"},
      {"one_hot", {positions({2, 3}, 0, 5)}, CALL(one_hot(x[0], 5)), "F.one_hot(x[0], 5)"},
      {"flip", {cube}, CALL(flip(x[0], {0, -1})), "x[0].flip(0, -1)"},
      {"sort", {cube}, CALL(pair(sort(x[0], 1))), "x[0].sort(1)"},
      {"sort descending",
       {positions({2, 40}, 0, 5)},
       CALL(pair(sort(x[0], -1, {.descending = true}))),
       "x[0].sort(descending=True, stable=True)"},
      {"topk",
       {cube},
       CALL(Tuple::of(pair(topk(x[0], 2)), pair(topk(x[0], 1, 0, {.largest = false})))),
       "x[0].topk(2), x[0].topk(1, 0, largest=False)"},
      // Joining and dividing
      {"cat", {cube, {{2, 1, 4}}, {{2, 0, 4}}}, CALL(cat(x, 1)), "torch.cat(x, 1)"},
      {"stack", {matrix, matrix}, CALL(stack(x, -1)), "torch.stack(x, -1)"},
      {"split", {cube}, CALL(x[0].split(3, -1)), "x[0].split(3, -1)"},
      {"part of a split", {cube}, CALL(split_with_sizes(x[0], {1, 0, 2}, 1)[2]), "x[0].split([1, 0, 2], 1)[2]"},
      {"chunk", {{{5, 2}}}, CALL(x[0].chunk(4)), "x[0].chunk(4)"},
      {"unbind", {cube}, CALL(x[0].unbind(1)), "x[0].unbind(1)"},
      {"repeat", {matrix}, CALL(x[0].repeat({2, 1, 3})), "x[0].repeat(2, 1, 3)"},
      {"pad_sequence",
       {{{3, 2}}, {{1, 2}}},
       CALL(Tuple::of(pad_sequence(x), pad_sequence(x, {.batch_first = true, .padding_value = -1}))),
       "pad_sequence(x), pad_sequence(x, True, -1)"},
      // Reductions
      {"sum",
       {cube},
       CALL(Tuple::of(x[0].sum(), x[0].sum(1), x[0].sum({0, -1}, {.keepdim = true}), x[0].sum(-1))),
       "x[0].sum(), x[0].sum(1), x[0].sum((0, -1), keepdim=True), x[0].sum(-1)"},
      {"mean",
       {cube},
       CALL(Tuple::of(x[0].mean(), x[0].mean(1), x[0].mean({0, -1}, {.keepdim = true}), x[0].mean(-1))),
       "x[0].mean(), x[0].mean(1), x[0].mean((0, -1), keepdim=True), x[0].mean(-1)"},
      {"amax",
       {cube},
       CALL(Tuple::of(x[0].amax(), x[0].amax(1), x[0].amax({0, -1}, {.keepdim = true}), x[0].amax(-1))),
       "x[0].amax(), x[0].amax(1), x[0].amax((0, -1), keepdim=True), x[0].amax(-1)"},
      {"amin",
       {cube},
       CALL(Tuple::of(x[0].amin(), x[0].amin(1), x[0].amin({0, -1}, {.keepdim = true}), x[0].amin(-1))),
       "x[0].amin(), x[0].amin(1), x[0].amin((0, -1), keepdim=True), x[0].amin(-1)"},
      {"var",
       {cube},
       CALL(Tuple::of(x[0].var(), x[0].var(1), x[0].var({0, -1}, {.keepdim = true}), x[0].var(-1))),
       "x[0].var(), x[0].var(1), x[0].var((0, -1), keepdim=True), x[0].var(-1)"},
      {"std",
       {cube},
       CALL(Tuple::of(x[0].std(), x[0].std(1), x[0].std({0, -1}, {.keepdim = true}), x[0].std(-1))),
       "x[0].std(), x[0].std(1), x[0].std((0, -1), keepdim=True), x[0].std(-1)"},
      {"biased var", {cube}, CALL(x[0].var({1, 2}, {.correction = 0})), "x[0].var((1, 2), correction=0)"},
      {"empty sum", {{{0, 3}}}, CALL(x[0].sum(0)), "x[0].sum(0)"},
      {"norm",
       {cube},
       CALL(Tuple::of(x[0].norm(), x[0].norm({.p = 1, .dim = 0}), x[0].norm({.p = 3, .dim = {1, 2}, .keepdim = true}),
                      x[0].norm({.p = INFINITY}))),
       "x[0].norm(), x[0].norm(1, 0), x[0].norm(3, (1, 2), True), x[0].norm(torch.inf)"},
      {"max",
       {cube},
       CALL(Tuple::of(x[0].max(), pair(max(x[0], 1)), pair(max(x[0], -1, {.keepdim = true})))),
       "x[0].max(), x[0].max(1), x[0].max(-1, True)"},
      {"argmax", {cube}, CALL(Tuple::of(x[0].argmax(), x[0].argmax(0))), "x[0].argmax(), x[0].argmax(0)"},
      {"min",
       {cube},
       CALL(Tuple::of(x[0].min(), pair(min(x[0], 1)), pair(min(x[0], -1, {.keepdim = true})))),
       "x[0].min(), x[0].min(1), x[0].min(-1, True)"},
      {"argmin", {cube}, CALL(Tuple::of(x[0].argmin(), x[0].argmin(0))), "x[0].argmin(), x[0].argmin(0)"},
      {"all and any",
       {mask({6, 2})},
       CALL(Tuple::of(x[0].all(), x[0].all(1), x[0].any(), x[0].any(1), x[0].sum(0))),
       "x[0].all(), x[0].all(1), x[0].any(), x[0].any(1), x[0].sum(0)"},
      {"logsumexp", {cube}, CALL(x[0].logsumexp({0, 2})), "x[0].logsumexp((0, 2))"},
      {"softmax", {cube}, CALL(x[0].softmax(1)), "x[0].softmax(1)"},
      {"log_softmax", {cube}, CALL(x[0].log_softmax(-1)), "x[0].log_softmax(-1)"},
      {"cumsum",
       {cube, positions({5}, -3, 3)},
       CALL(Tuple::of(x[0].cumsum(1), x[1].cumsum(0))),
       "x[0].cumsum(1), x[1].cumsum(0)"},
      // Products
      {"matmul of matrices", {matrix, {{4, 5}}}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of vectors", {{{4}}, {{4}}}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of matrix and vector", {matrix, {{4}}}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of vector and batch", {{{3}}, cube}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of batch and matrix", {cube, {{4, 2}}}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of broadcast batches", {{{3, 1, 2, 3}}, cube}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"matmul of no depth", {{{2, 0}}, {{0, 3}}}, CALL(x[0].matmul(x[1])), "x[0].matmul(x[1])"},
      {"bmm", {cube, {{2, 4, 2}}}, CALL(bmm(x[0], x[1])), "torch.bmm(*x)"},
      {"baddbmm",
       {{{2, 1, 2}}, cube, {{2, 4, 2}}},
       CALL(baddbmm(x[0], x[1], x[2], {.beta = 0.5, .alpha = 2})),
       "torch.baddbmm(*x, beta=0.5, alpha=2)"},
      {"linear",
       {cube, {{5, 4}}, {{5}}},
       CALL(Tuple::of(linear(x[0], x[1], x[2]), linear(x[0][{0, 0}], x[1]))),
       "F.linear(*x), F.linear(x[0][0, 0], x[1])"},
      // In place
      {"arithmetic in place",
       {matrix, positive({4})},
       CALL(x[0].clone().clamp_(-1, 1).add_(x[1]).mul_(x[0]).sub_(1).div_(x[1]).lerp_(x[0], 0.25)),
       "x[0].clone().clamp_(-1, 1).add_(x[1]).mul_(x[0]).sub_(1).div_(x[1]).lerp_(x[0], 0.25)"},
      {"functions in place",
       {matrix},
       CALL(x[0].clone()
                .neg_()
                .abs_()
                .pow_(3)
                .clamp_min_(0.25)
                .clamp_max_(4)
                .log_()
                .exp_()
                .clone()
                .sqrt_()
                .clone()
                .tanh_()
                .clone()
                .sigmoid_()
                .clone()
                .relu_()),
       "x[0].clone().neg_().abs_().pow_(3).clamp_min_(0.25).clamp_max_(4).log_().exp_().clone().sqrt_().clone().tanh_()"
       ".clone().sigmoid_().clone().relu_()"},
      {"copy_ and fill_",
       {matrix, {{4}}},
       CALL(Tuple::of(x[0].clone().copy_(x[1]), x[0].clone().fill_(2) * x[0])),
       "x[0].clone().copy_(x[1]), x[0].clone().fill_(2) * x[0]"},
      {"masked_fill_",
       {matrix, mask({4})},
       CALL(x[0].clone().masked_fill_(x[1], 3)),
       "x[0].clone().masked_fill_(x[1], 3)"},
      {"write to a slice",
       {cube, {{2}}},
       CALL(x[0].clone().index_put_({1, Slice(), Slice(1, 3)}, x[1])),
       "put(x[0], (1, slice(None), slice(1, 3)), x[1])"},
      {"write to a mask",
       {cube, mask({2, 3}), {{4}}},
       CALL(x[0].clone().index_put_({x[1]}, x[2])),
       "put(x[0], x[1], x[2])"},
      {"accumulating write",
       {matrix, positions({6}, 0, 3), {{6, 4}}},
       CALL(x[0].clone().index_put_({x[1]}, x[2], true)),
       "x[0].index_put((x[1],), x[2], True)"},
      {"scatter in place",
       {matrix, positions({3, 1}, 0, 4), {{3, 1}}},
       CALL(x[0].clone().scatter_(1, x[1], x[2]).scatter_add_(1, x[1], x[2])),
       "x[0].clone().scatter_(1, x[1], x[2]).scatter_add_(1, x[1], x[2])"},
      {"gae",
       {{{2, 5, 1}}, {{2, 5, 1}}, {{2, 5, 1}}, mask({2, 5, 1}), mask({2, 5, 1})},
       CALL(pair(gae(x[0], x[1], x[2], x[3], x[3] & x[4], {.gamma = 0.9, .lmbda = 0.8}))),
       "gae(0.9, 0.8, x[1], x[2], x[0], x[3], x[3] & x[4])"},
  };
}

}  // namespace sheaf::test
