#include <cmath>

#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(NanChecks);

Tensor logarithm(const Tensor& x) { return log(x); }
Tensor root_of_relu(const Tensor& x) { return sqrt(x * 0); }

TEST_P(NanChecks, NameTheFirstOpAndItsShapes) {
  const Tensor x = -ones({4, 3}, here());
  {
    const nn::NanCheck check;
    EXPECT_REFUSED(exp(log(x)), "log made a NaN in a result of shape [4, 3], from inputs of shape [4, 3]");
    EXPECT_REFUSED(x.t() / zeros({4}, here()), "div made an infinity", "from inputs of shape [3, 4] and [4]");
    EXPECT_REFUSED(x.clone().sqrt_(), "sqrt made a NaN");
    EXPECT_REFUSED((x * 1e6).to(DType::f16), "copy made an infinity");
    EXPECT_REFUSED(matmul(x * 1e30, x.t() * 1e30), "matmul made an infinity in a result of shape [4, 4]");
    EXPECT_REFUSED(x[x > 0].mean(), "made a NaN");
    EXPECT_REFUSED(values({INFINITY}) - INFINITY, "sub made a NaN");
    EXPECT_REFUSED(values({1, NAN}) * 2, "mul was given a NaN");
  }
  EXPECT_TRUE(has_values(log(x[0]), {NAN, NAN, NAN}));
}

TEST_P(NanChecks, GiveTheModulesPathBothWays) {
  const Tensor x = ones({2, 3}, here());
  nn::Sequential net(nn::Linear(3, 3, {.device = device()}), nn::Sequential(nn::Tanh(), root_of_relu));
  const nn::NanCheck check;
  EXPECT_REFUSED(net(x).as<Tensor>().sum().backward(), "sqrt_grad made an infinity", "in the backward pass of sqrt",
                 R"(in the module "1.1" (function))");
  const nn::Sequential unlisted(nn::Identity(), logarithm),
      outer(nn::Tanh(), [&](const Tensor&y) { return unlisted(-y); });
  EXPECT_REFUSED(outer(x), R"(in the module "1" (function), called by "1" (function))");
  net.push_back(logarithm);
  EXPECT_REFUSED(net(x), "log made an infinity", R"(in the module "2" (function))");
}

struct Critic : nn::Module {
  void members(nn::Members& member) override { member("hidden", hidden), member("heads", heads); }
  Tensor operator()(const Tensor& x) const { return heads[0](hidden(x)) + heads[1](hidden(x)); }

  nn::Linear hidden{3, 3};
  std::vector<nn::Linear> heads = {{3, 1}, {3, 1}};
};

TEST_P(NanChecks, TakeNamesFromARoot) {
  const Critic critic;
  critic.to(device());
  critic.heads[1].weight.detach().fill_(NAN);
  const Tensor x = ones({2, 3}, here());
  {
    const nn::NanCheck check(critic);
    EXPECT_REFUSED(critic(x), "was given a NaN", R"(in the module "heads.1" (Linear(3, 1)))");
    EXPECT_REFUSED(Critic(critic)(x), R"("heads.1")");
  }
  const nn::NanCheck check;
  EXPECT_REFUSED(critic(x), "in the module Linear(3, 1)");
  const nn::TensorDictSequential keyed(nn::TensorDictModule(nn::Tanh(), {"x"}, {"y"}),
                                       nn::TensorDictModule(critic, {"y"}, {"q"}));
  EXPECT_REFUSED(keyed(x), R"(in the module "module.1.module.heads.1")");
}

TEST_P(NanChecks, ReachOptimizersReplicasAndCapturedSteps) {
  const Tensor weight = ones({2}, here()).requires_grad_();
  weight.set_grad(values({1, 1e30F}));
  const parallel::DataParallel replicas(nn::Sequential(nn::Identity(), logarithm),
                                        devices(2).empty() ? devices(1) : devices(2));
  CapturedStep step(device(), [](TensorDict& td) { td.set("y", log(td["x"])); });
  for (int i = 0; i < 3; ++i) step({{"x", values({1})}});
  {
    const nn::NanCheck check;
    EXPECT_REFUSED(optim::Adam({weight}).step(), "adam made an infinity");
    EXPECT_REFUSED(replicas(tensor({1.F, -1.F})), "log made a NaN", R"("1")", "in the replica on");
    EXPECT_TRUE(has_values(step({{"x", values({1})}})["y"], {0}));
    EXPECT_REFUSED(step({{"x", values({-1})}}), "log made a NaN");
  }
  EXPECT_TRUE(has_values(step({{"x", values({-1})}})["y"], {NAN}));
  EXPECT_EQ(step.replays(), device().is_cuda() ? 3 : 0);
  if (device().is_cpu()) return;
  CapturedStep checked(device(), [](TensorDict&) { const nn::NanCheck check; });
  checked();
  EXPECT_REFUSED(checked(), "open it around");
}

TEST_P(NanChecks, PassWhatIsMeantAndChangeNothing) {
  const Tensor gappy = values({1, NAN, 2, NAN}), flat = zeros({2, 3}, here()).requires_grad_();
  const nn::NanCheck check;
  EXPECT_TRUE(has_values(gappy[Slice(0, none, 2)].mul_(2), {2, 4}));
  EXPECT_TRUE(has_values(nan_to_num(cat({gappy}).clone()), {2, 0, 4, 0}));
  EXPECT_TRUE(has_values(logsumexp(values({-INFINITY, -INFINITY, 0, -INFINITY}).view({2, 2}), 1), {-INFINITY, 0}));
  EXPECT_TRUE(allclose(gappy, gappy, {.equal_nan = true}));
  EXPECT_TRUE(has_values(argsort(gappy), {0, 2, 1, 3}));
  const dist::Categorical masked(flat, values({1, 0, 1}) > 0);
  const Tensor total =
      (masked.entropy() + kl_divergence(masked, masked) + masked.sample_with_log_prob().log_prob).sum();
  EXPECT_NO_THROW((total + flat.std() + flat.norm() + flat.norm({.p = 0.5})).backward());
}

TEST_P(NanChecks, MayOutliveOtherScopes) {
  std::optional<nn::NanCheck> check;
  {
    const NoGrad no_grad;
    check.emplace();
  }
  check.reset();
  EXPECT_TRUE(is_grad_enabled());
  EXPECT_TRUE(has_values(log(values({-1})), {NAN}));
}

TEST_P(NanChecks, MayEndInsideWhatTheyWereOpenedAround) {
  const Tensor x = values({1}).requires_grad_();
  std::optional<nn::NanCheck> check;
  const HookHandle hook = on_grad_ready(x, [&](const Tensor& /*leaf*/) { check.reset(); });
  CapturedStep step(device(), [&](TensorDict& /*td*/) { check.reset(); });
  const nn::Sequential model{[&](const Tensor& input) { return check.reset(), input; }};
  const std::function<void()> calls[] = {[&] { (x * 2).backward(); }, [&] { step(TensorDict()); }, [&] { model(x); }};
  for (const auto& call : calls) {
    check.emplace();
    call();
    EXPECT_TRUE(has_values(log(values({-1})), {NAN}));
  }
}

TEST_P(NanChecks, PassTheWholeTable) {
  for (const Case& row : all_cases()) {
    if (row.name == "isnan" || row.name == "isinf" || row.name == "isfinite") continue;  // They make what they test.
    const Tensors inputs = placed(make_inputs(row.inputs), device(), DType::f32);
    const Outcome plain = run(row, inputs);
    const nn::NanCheck check;
    try {
      const Outcome checked = run(row, inputs);
      for (std::size_t i = 0; i < inputs.size(); ++i)
        EXPECT_TRUE(is_close(checked.grads[i], plain.grads[i], {0, 0})) << row.name;
    } catch (const Error& error) {
      ADD_FAILURE() << row.name << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace sheaf::test
