#include <sheaf/sheaf.h>

#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Training);

/// The twin of the one in tools/record_fixtures.py.
struct Policy : nn::Module {
  nn::LSTM memory{3, 4};
  nn::Sequential head{nn::LayerNorm(4), nn::Linear(4, 6), nn::Tanh(), nn::Linear(6, 4)};

  void members(nn::Members& member) override {
    member("memory", memory);
    member("head", head);
  }

  Tensor operator()(const Tensor& obs, const Tensor& action) const {
    const auto [loc, scale] = nn::NormalParamExtractor()(head(std::get<0>(memory(obs))));
    return -dist::Normal(loc, scale).log_prob(action).mean();
  }
};

void expect_pytorchs_run(const std::string& name, const Policy& policy, optim::Optimizer&& optimizer, Device device) {
  SCOPED_TRACE(name);
  const TensorDict recorded = load(fixture("training.safetensors"), {.device = device});
  policy.to(device);
  policy.load_state_dict(recorded.child("start"));
  std::vector<Tensor> losses;
  for (int step = 0; step < 20; ++step) {
    if (step == 10) optimizer.set_lr(optimizer.lr() / 2, 0);
    optimizer.zero_grad();
    losses.emplace_back(policy(recorded["obs"], recorded["action"])).backward();
    nn::clip_grad_norm_(policy.parameters(), 0.5);
    optimizer.step();
  }
  EXPECT_TRUE(is_close(stack(losses), recorded[name + "/losses"], {0, 1e-4}));
  for (const auto& [key, weights] : policy.state_dict().items()) {
    EXPECT_TRUE(is_close(weights, recorded.child(name + "/end")[key], {0, 1e-4})) << key;
  }
}

TEST_P(Training, TwentyStepsFollowPyTorch) {
  const Policy policy;
  const auto all = policy.parameters();
  expect_pytorchs_run("sgd", policy,
                      optim::SGD(all, {.lr = 0.05, .momentum = 0.9, .dampening = 0.1, .weight_decay = 0.01}), device());
  expect_pytorchs_run("nesterov", policy, optim::SGD(all, {.lr = 0.05, .momentum = 0.9, .nesterov = true}), device());
  expect_pytorchs_run("adam", policy, optim::Adam(all, {.lr = 0.01, .betas = {0.8, 0.99}, .weight_decay = 0.01}),
                      device());
  optim::AdamW grouped(policy.memory.parameters(), {.lr = 0.01});
  grouped.add_param_group(policy.head.parameters(), {.lr = 0.003, .weight_decay = 0.5});
  expect_pytorchs_run("adamw", policy, std::move(grouped), device());
}

TEST_P(Training, AdamResumesFromItsState) {
  const Tensor p = values({1}).requires_grad_();
  optim::Adam adam({p}, {.lr = 0.1});
  p.set_grad(values({1}));
  adam.step();
  EXPECT_TRUE(has_values(p, {0.9}));
  const ScratchFolder folder;
  save(adam.state_dict(), folder / "adam");
  const TensorDict state = load(folder / "adam");
  for (int round = 0; round < 2; ++round) {
    const Tensor q = values({0.9F}).requires_grad_();
    optim::Adam resumed({q}, {.betas = {0, 0}, .weight_decay = 5});
    resumed.load_state_dict(state);
    q.set_grad(values({-1}));
    resumed.step();
    EXPECT_TRUE(has_values(q, {0.905263}));
  }
  EXPECT_REFUSED(optim::SGD({p}).load_state_dict(state), "SGD", "Adam");
  EXPECT_REFUSED(optim::Adam({values({1, 2}).requires_grad_()}).load_state_dict(state), "exp_avg", "[1]", "[2]");
}

TEST_P(Training, AdamTakesAnyTypesAndLayoutsAndSkipsAbsentGradients) {
  std::vector<Tensor> parameters = {ones({3, 70}, here()).t().detach(), ones({0}, here()), ones({70'001}, here())};
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) parameters.push_back(ones({19}, here(dtype)));
  for (const Tensor& p : parameters) p.requires_grad_();
  const Tensor late = values({1}).requires_grad_();
  parameters.insert(parameters.end(), {late, late});
  optim::Adam adam(parameters, {.lr = 0.25});
  for (int step = 0; step < 2; ++step) {
    // Its square is under the smallest f16, so only f32 state gets this right.
    for (const Tensor& p : parameters) p.set_grad(full_like(p, 0x1p-13));
    if (step == 0) late.set_grad({});
    adam.step();
  }
  for (const Tensor& p : parameters)
    EXPECT_TRUE(is_close(p, full(p.shape(), p.is_same(late) ? 0.75 : 0.5), {1e-3, 0})) << p.dtype();
  EXPECT_EQ(adam.state_dict()["0/3/exp_avg_sq"].dtype(), DType::f32);
}

TEST_P(Training, AStepInvalidatesAnOlderGraph) {
  const Tensor p = values({1}).requires_grad_(), stale = square(p);
  p.set_grad(p);
  optim::Adam({p}).step();
  EXPECT_REFUSED(stale.backward(), "in place");
}

TEST_P(Training, ClippingScalesAllGradientsAlike) {
  const Tensor a = values({0}).requires_grad_(), b = zeros({1}, {DType::f16, "cpu:1", true}),
               absent = values({0}).requires_grad_();
  a.set_grad(values({300}));
  b.set_grad(values({-400}));
  EXPECT_TRUE(has_values(nn::clip_grad_norm_({a, b, a, absent}, 1000), {500}));
  EXPECT_TRUE(has_values(nn::clip_grad_norm_({a, b, a}, 5), {500}));
  EXPECT_TRUE(has_values(a.grad(), {3}) && has_values(b.grad(), {-4}));
  nn::clip_grad_value_({a, b}, 3.5);
  EXPECT_TRUE(has_values(a.grad(), {3}) && has_values(b.grad(), {-3.5}));
}

TEST(Optimizers, BadSettingsAreNamed) {
  const Tensor p = zeros({1}, {.requires_grad = true});
  EXPECT_REFUSED(optim::Adam(std::vector<Tensor>()), "no parameters");
  EXPECT_REFUSED(optim::Adam({p * 2}), "parameter 0", "leaf");
  EXPECT_REFUSED(optim::Adam({p}, {.lr = -1}), "lr", "-1");
  EXPECT_REFUSED(optim::AdamW({p}, {.betas = {0.9, 1}}), "betas");
  EXPECT_REFUSED(optim::SGD({p}, {.nesterov = true}), "nesterov");
  EXPECT_REFUSED(optim::SGD({p}).add_param_group({p}, {}), "another group");
  EXPECT_REFUSED(optim::SGD({p}).lr(1), "group 1");
}

TEST(Adam, TheMeanGradientOfADeadUnitReachesZero) {
  const Tensor p = ones({1}).requires_grad_();
  optim::Adam adam({p});
  for (int step = 0; step < 1200; ++step) {
    p.set_grad(full({1}, step == 0 ? 1.0 : 0.0));
    adam.step();
  }
  for (const Item& item : adam.state_dict().items({.include_nested = true})) {
    if (!item.key.ends_with("/exp_avg")) continue;
    EXPECT_TRUE(has_values(item.value, {0}, {0, 0}));
    return;
  }
  FAIL() << "the state has no exp_avg";
}

}  // namespace
}  // namespace sheaf::test
