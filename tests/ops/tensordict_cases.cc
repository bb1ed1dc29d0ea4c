#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

/// The child has one batch axis more than the root.
TensorDict tree(const Tensors& x) {
  const Shape inner = x[1].dim() == 0 ? Shape() : Shape{x[1].size(0), x[1].size(1), x[1].size(2)};
  return TensorDict({{"a", x[0]}, {"next", TensorDict({{"b", x[1]}}, inner)}}, x[0].shape());
}

TensorDict written(TensorDict td, const TensorDict& row) { return td.set_at(1, row); }

nn::TensorDictSequential chain() {
  return {nn::TensorDictModule([](const Tensor& a) { return exp(a); }, {"a"}, {"h"}),
          nn::TensorDictModule([](const Tensor& h, const Tensor& a) { return h * a; }, {"h", "a"}, {"new/c"})};
}

}  // namespace

std::vector<Case> tensordict_cases() {
  const Input a = {{2, 3}}, b = {{2, 3, 2, 2}};
  return {
      {"td position", {a, b}, CALL(tree(x)[1]), "tree(x)[1]"},
      {"td ellipsis", {a, b}, CALL(tree(x)[{ellipsis, 1}]), "tree(x)[..., 1]"},
      {"td slice and new axis", {a, b}, CALL(tree(x)[{none, Slice(), Slice(1, none)}]), "tree(x)[None, :, 1:]"},
      {"td rows", {a, b, positions({4}, 0, 2)}, CALL(tree(x)[x[2]]), "tree(x)[x[2]]"},
      {"td two tensors", {a, b, integers({4}, 0, 2)}, CALL(tree(x)[{x[2], x[2] + 1}]), "tree(x)[x[2], x[2] + 1]"},
      {"td mask", {a, b, mask({2, 3})}, CALL(tree(x)[x[2]]), "tree(x)[x[2]]"},
      {"td gather", {a, b, positions({2, 4}, 0, 3)}, CALL(tree(x).gather(1, x[2])), "tree(x).gather(1, x[2])"},
      {"td reshape", {a, b}, CALL(tree(x).reshape({3, -1})), "tree(x).reshape(3, -1)"},
      {"td flatten", {a, b}, CALL(tree(x).flatten()), "tree(x).flatten()"},
      {"td permute", {a, b}, CALL(tree(x).permute({1, 0})), "tree(x).permute(1, 0)"},
      {"td transpose", {a, b}, CALL(tree(x).transpose(0, -1)), "tree(x).transpose(0, -1)"},
      {"td unsqueeze and squeeze",
       {a, b},
       CALL(tree(x).unsqueeze(-1).unsqueeze(0).squeeze(3)),
       "tree(x).unsqueeze(-1).unsqueeze(0).squeeze(3)"},
      {"td expand",
       {a, b},
       CALL(tree(x).expand(x[0].dim() == 0 ? Shape{2} : Shape{2, x[0].size(0), x[0].size(1)})),
       "tree(x).expand(2, *x[0].shape)"},
      {"td split", {a, b}, CALL(tree(x).split(2, 1)), "tree(x).split(2, 1)"},
      {"td chunk", {a, b}, CALL(tree(x).chunk(2)), "tree(x).chunk(2)"},
      {"td unbind", {a, b}, CALL(tree(x).unbind(1)), "tree(x).unbind(1)"},
      {"td cat", {a, b}, CALL(cat({tree(x), tree(x) * 2}, 1)), "torch.cat([tree(x), tree(x) * 2], 1)"},
      {"td stack", {a, b}, CALL(stack({tree(x), tree(x) * 2}, -1)), "torch.stack([tree(x), tree(x) * 2], -1)"},
      {"td select", {a, b}, CALL(tree(x).select({"next/b"})), R"(tree(x).select(("next", "b")))"},
      {"td exclude", {a, b}, CALL(tree(x).exclude({"a"})), R"(tree(x).exclude("a"))"},
      {"td flatten_keys", {a, b}, CALL(tree(x).flatten_keys()), "tree(x).flatten_keys()"},
      {"td unflatten_keys",
       {a, b},
       CALL(tree(x).flatten_keys().unflatten_keys()),
       "tree(x).flatten_keys().unflatten_keys()"},
      {"td apply", {a, b}, CALL(tree(x).apply([](const Tensor& y) { return y.exp(); })), "tree(x).apply(torch.exp)"},
      {"td arithmetic", {a, b}, CALL((tree(x) + 1) * tree(x) - -tree(x) / 4), "(tree(x) + 1) * tree(x) - -tree(x) / 4"},
      {"td times a tensor", {a, b, {{2, 3}}}, CALL(tree(x) * x[2]), "tree(x) * x[2]"},
      {"td set_at", {a, b}, CALL(written(tree(x).clone(), tree(x)[0] * 2)), "put(tree(x), 1, tree(x)[0] * 2)"},
      {"keyed chain",
       {a, b},
       CALL(chain()(tree(x))),
       R"(Seq(Mod(torch.exp, ["a"], ["h"]), Mod(torch.mul, ["h", "a"], [("new", "c")]))(tree(x)))"},
  };
}

}  // namespace sheaf::test
