#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

using dist::Bernoulli, dist::Beta, dist::Categorical, dist::MultivariateNormal, dist::Normal, dist::TanhNormal;

Value pair(const dist::Sample& sample) { return Tuple::of(sample.value, sample.log_prob); }

MultivariateNormal correlated(const Tensor& loc, const Tensor& x) {
  return MultivariateNormal::from_scale_tril(loc, x + 4 * eye(x.size(-1), x.options()));
}

}  // namespace

std::vector<Case> distribution_cases() {
  const Input loc = {{3, 4}}, scale = positive({4}), noise = integers({2, 3, 4}, -2, 3), logits = {{2, 3, 4}};
  const Input vectors = fixed(loc, 1), factors = fixed({{3, 4, 4}, -1, 1}, 2);
  return {
      {"Normal log_prob",
       {loc, scale, {{2, 3, 4}}},
       CALL(Tuple::of(Normal(x[0], x[1]).log_prob(x[2]), Normal(x[0], x[1], {.event_dims = 1}).log_prob(x[2]))),
       "D.Normal(*x[:2]).log_prob(x[2]), D.Independent(D.Normal(*x[:2]), 1).log_prob(x[2])"},
      {"Normal entropy",
       {loc, scale},
       CALL(Normal(x[0], x[1], {.event_dims = 1}).entropy()),
       "D.Independent(D.Normal(*x), 1).entropy()"},
      {"Normal KL",
       {loc, scale, loc, scale},
       CALL(kl_divergence(Normal(x[0], x[1]), Normal(x[2], x[3]))),
       "D.kl_divergence(D.Normal(*x[:2]), D.Normal(*x[2:]))"},
      {"Normal rsample",
       {loc, scale, noise},
       CALL(Normal(x[0], x[1]).rsample({.noise = x[2] * 0.5})),
       "x[0] + x[1] * x[2] * 0.5"},
      {"Normal rsample with log_prob",
       {loc, scale, noise},
       CALL(pair(Normal(x[0], x[1]).rsample_with_log_prob({.noise = x[2] * 0.5}))),
       "with_log_prob(D.Normal(*x[:2]), x[0] + x[1] * x[2] * 0.5)"},
      {"TanhNormal log_prob",
       {loc, scale, {{2, 3, 4}, 2.25, 5.75}},
       CALL(TanhNormal(x[0], x[1], {.low = 2, .high = 6, .event_dims = 1}).log_prob(x[2])),
       "tanh_normal(*x[:2], 2, 6).log_prob(x[2]).sum(-1)"},
      {"TanhNormal rsample with log_prob",
       {loc, scale, noise, integers({4}, 1, 4)},
       CALL(pair(TanhNormal(x[0], x[1], {.low = -1, .high = x[3]}).rsample_with_log_prob({.noise = x[2] * 0.5}))),
       "with_log_prob(tanh_normal(*x[:2], -1, x[3]), (x[3] - 1) / 2 + (x[3] + 1) / 2 * (x[0] + x[1] * x[2] * "
       "0.5).tanh())"},
      {"TanhNormal greedy",
       {loc, scale},
       CALL(TanhNormal(x[0], x[1], {.low = 0, .high = 4}).greedy()),
       "2 + 2 * x[0].tanh()"},
      {"TanhNormal KL",
       {loc, scale, loc, scale},
       CALL(kl_divergence(TanhNormal(x[0], x[1]), TanhNormal(x[2], x[3]))),
       "D.kl_divergence(D.Normal(*x[:2]), D.Normal(*x[2:]))"},
      {"Categorical log_prob",
       {logits, positions({4, 2, 3}, 0, 4), positions({3}, 0, 4)},
       CALL(Tuple::of(Categorical(x[0], {.event_dims = 1}).log_prob(x[1]),
                      Categorical(x[0][{Slice(), Slice(0, 1)}]).log_prob(x[2]))),
       "D.Categorical(logits=x[0]).log_prob(x[1]).sum(-1), D.Categorical(logits=x[0][:, :1]).log_prob(x[2])"},
      {"Categorical parts",
       {logits},
       CALL(Tuple::of(Categorical(x[0]).logits(), Categorical(x[0]).probs(), Categorical(x[0]).greedy(),
                      Categorical(x[0]).entropy())),
       "(lambda d: (d.logits, d.probs, d.mode, d.entropy()))(D.Categorical(logits=x[0]))"},
      {"masked Categorical",
       {logits, positions({2, 3}, 0, 4)},
       CALL(Categorical(x[0], one_hot(x[1], x[0].dim() > 0 ? x[0].size(-1) : 1) == 0).entropy()),
       "D.Categorical(logits=x[0].masked_fill(F.one_hot(x[1], x[0].size(-1)) == 1, -torch.inf)).entropy()"},
      {"Categorical KL",
       {logits, logits},
       CALL(kl_divergence(Categorical(x[0]), Categorical(x[1]))),
       "D.kl_divergence(D.Categorical(logits=x[0]), D.Categorical(logits=x[1]))"},
      {"Categorical sample",
       {logits, integers({2, 3}, 0, 8)},
       CALL(pair(Categorical(x[0]).sample_with_log_prob({.noise = x[1] / 8}))),
       "with_log_prob(D.Categorical(logits=x[0]), (x[0].softmax(-1).cumsum(-1) <= x[1][..., None] / 8).sum(-1))"},
      {"Bernoulli log_prob",
       {loc, integers({2, 3, 4}, 0, 2)},
       CALL(Bernoulli::from_logits(x[0], {.event_dims = 1}).log_prob(x[1])),
       "D.Bernoulli(logits=x[0]).log_prob(x[1].to(x[0].dtype)).sum(-1)"},
      {"Bernoulli entropy", {loc}, CALL(Bernoulli::from_logits(x[0]).entropy()), "D.Bernoulli(logits=x[0]).entropy()"},
      {"Bernoulli KL",
       {loc, loc},
       CALL(kl_divergence(Bernoulli::from_logits(x[0]), Bernoulli::from_logits(x[1]))),
       "D.kl_divergence(D.Bernoulli(logits=x[0]), D.Bernoulli(logits=x[1]))"},
      {"Beta log_prob",
       {positive({3, 4}), scale, {{2, 3, 4}, 0.125, 0.875}},
       CALL(Beta(x[0], x[1], {.event_dims = 1}).log_prob(x[2])),
       "D.Beta(*x[:2]).log_prob(x[2]).sum(-1)"},
      {"Beta entropy", {{{3, 4}, 0.25, 20}, scale}, CALL(Beta(x[0], x[1]).entropy()), "D.Beta(*x).entropy()"},
      {"Beta KL",
       {positive({3, 4}), scale, positive({3, 4}), scale},
       CALL(kl_divergence(Beta(x[0], x[1]), Beta(x[2], x[3]))),
       "D.kl_divergence(D.Beta(*x[:2]), D.Beta(*x[2:]))"},
      {"MultivariateNormal log_prob",
       {vectors, factors, fixed({{2, 3, 4}}, 1)},
       CALL(correlated(x[0], x[1]).log_prob(x[2])),
       "correlated(*x[:2]).log_prob(x[2])"},
      {"MultivariateNormal with one matrix",
       {vectors, fixed({{4, 4}, -1, 1}, 2), vectors},
       CALL(Tuple::of(correlated(x[0], x[1]).log_prob(x[2]), correlated(x[0], x[1]).entropy())),
       "correlated(*x[:2]).log_prob(x[2]), correlated(*x[:2]).entropy()"},
      {"MultivariateNormal KL",
       {vectors, factors, vectors, factors},
       CALL(kl_divergence(correlated(x[0], x[1]), correlated(x[2], x[3]))),
       "D.kl_divergence(correlated(*x[:2]), correlated(*x[2:]))"},
      {"MultivariateNormal rsample with log_prob",
       {vectors, factors, fixed(noise, 1)},
       CALL(pair(correlated(x[0], x[1]).rsample_with_log_prob({.noise = x[2] * 0.5}))),
       "with_log_prob(correlated(*x[:2]), x[0] + (steady(x[1]).tril() * x[2][..., None, :] * 0.5).sum(-1))"},
  };
}

}  // namespace sheaf::test
