#include <sheaf/sheaf.h>

#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

using namespace optim;

SHEAF_SUITE_ON_EACH_BACK_END(Optimizers);

/// As the manual has it.
Algorithm lion() {
  return {.name = "Lion",
          .defaults = {{"lr", 1e-4}, {"beta1", 0.9}, {"beta2", 0.99}, {"weight_decay", 0.0}},
          .state = {"exp_avg"},
          .update = [](const Update& u) {
            const Tensor& average = u.state[0];
            const Tensor direction = sign(lerp(u.grad, average, u["beta1"]));
            u.parameter -= u.lr * (direction + u["weight_decay"] * u.parameter);
            average.lerp_(u.grad, 1 - u["beta2"]);
          }};
}

/// Through a file.
TensorDict saved(const TensorDict& state) {
  const ScratchFolder folder;
  save(state, folder / "state");
  return load(folder / "state");
}

TEST_P(Optimizers, OneOfYourOwnStepsSavesAndResumes) {
  const Tensor p = values({1, 1}).requires_grad_(), idle = values({5}).requires_grad_();
  Custom first(lion(), {p, idle}, {{"lr", 0.25}, {"beta2", 0.5}, {"weight_decay", 1}});
  p.set_grad(values({2, -2}));
  first.step();
  EXPECT_TRUE(has_values(cat({p, idle}), {0.5, 1, 5}));
  Custom resumed(lion(), {p, idle});
  resumed.load_state_dict(saved(first.state_dict()));
  // The average outweighs the first of these.
  p.set_grad(values({-1, 20}));
  resumed.step();
  EXPECT_TRUE(has_values(p, {0.125, 0.5}));
  EXPECT_TRUE(has_values(resumed.state_dict()["0/0/step"], {2}));
  EXPECT_REFUSED(Adam({p, idle}).load_state_dict(first.state_dict()), "Adam", "Lion");
  EXPECT_REFUSED(Custom(lion(), {p}, {{"beta", 0.5}}), "Lion", R"(did you mean "beta1")");
  Algorithm clashing = lion();
  clashing.state = {"step"};
  EXPECT_REFUSED(Custom(clashing, {p}), R"("step" is taken)");
}

TEST_P(Optimizers, OneOfYourOwnIsCapturedWithItsRateAndStep) {
  const Tensor p = values({0}).requires_grad_();
  Custom optimizer({"Counter", {{"lr", 1}}, {}, [](const Update& u) { u.parameter += u.lr * u.step * u.grad; }}, {p});
  ExponentialLR schedule(optimizer, 2);
  CapturedStep step(device(),
                    [&](TensorDict& /*batch*/) {
                      optimizer.zero_grad();
                      p.sum().backward();
                      optimizer.step();
                    },
                    {.replay_on_cpu = true});
  for (int i = 0; i < 6; ++i, schedule.step()) step();
  EXPECT_TRUE(has_values(p, {1 + 2 * 2 + 4 * 3 + 8 * 4 + 16 * 5 + 32 * 6}));
  EXPECT_GE(step.replays(), 3);
}

TEST_P(Optimizers, RMSpropResumesWithItsOptions) {
  const Tensor p = values({1}).requires_grad_(), half = ones({3}, here(DType::bf16)).requires_grad_();
  RMSprop first({p, half}, {.lr = 0.125, .alpha = 0.75, .eps = 0, .momentum = 0.5}), resumed({p, half});
  for (const Tensor& x : {p, half}) x.set_grad(full_like(x, 2));
  first.step();
  EXPECT_TRUE(has_values(cat({p, half}), {0.75, 0.75, 0.75, 0.75}));
  resumed.load_state_dict(saved(first.state_dict()));
  p.set_grad(values({1}));
  resumed.step();
  EXPECT_TRUE(has_values(p, {0.5}));
  EXPECT_REFUSED(RMSprop({p}, {.alpha = 2}), "alpha", "2");
}

TEST(Parameters, ComeAsListsAndTensors) {
  const nn::Linear a(1, 1), b(1, 1);
  const Tensor extra = ones({1}).requires_grad_();
  const auto count = [](const Optimizer& optimizer) { return optimizer.state_dict().get("0/parameters").as<int>(); };
  EXPECT_EQ(count(Adam({a.parameters(), b.parameters()})), 4);
  EXPECT_EQ(count(SGD({a.parameters(), extra, a.weight}, {.lr = 1})), 3);
  EXPECT_EQ(count(AdamW{a.parameters(), {.lr = 1}}), 2);
  EXPECT_EQ(count(Adam({a.weight})), 1);
}

class Schedules : public testing::Test {
 protected:
  static SGD two_groups() {
    SGD optimizer({ones({1})}, {.lr = 1});
    optimizer.add_param_group({ones({1})}, {.lr = 0.25});
    return optimizer;
  }

  /// Against tools/record_networks.py. Halfway, the run goes on from saved states.
  template <class Make>
  static void expect_pytorchs(const char* name, const Make& make) {
    std::vector<double> rates;
    TensorDict state;
    for (int half = 0; half < 2; ++half) {
      SGD optimizer = two_groups();
      std::vector schedulers = make(optimizer);
      if (half == 1) optimizer.load_state_dict(state.child("optimizer"));
      for (std::size_t i = 0; half == 1 && i < schedulers.size(); ++i)
        schedulers[i].load_state_dict(state.child(std::to_string(i)));
      for (int step = 6 * half; step < 6 * half + 6; ++step) {
        rates.insert(rates.end(), {optimizer.lr(0), optimizer.lr(1)});
        for (auto& scheduler : schedulers) {
          if constexpr (requires { scheduler.step(); })
            scheduler.step();
          else
            scheduler.step(std::min(step, 2));
        }
      }
      state.set("optimizer", optimizer.state_dict());
      for (std::size_t i = 0; i < schedulers.size(); ++i) state.set(std::to_string(i), schedulers[i].state_dict());
      state = saved(state);
    }
    EXPECT_TRUE(has_values(load(fixture("networks.safetensors")).child("schedules")[name], rates, {1e-12, 1e-15}))
        << name;
  }
};

#define SCHEDULES(...) [](Optimizer& o) { return std::vector<LRScheduler>{__VA_ARGS__}; }

TEST_F(Schedules, GivePyTorchsRatesAndResume) {
  expect_pytorchs("lambda",
                  SCHEDULES(LambdaLR(o, [](std::int64_t step) { return 1 / static_cast<double>(1 + step); })));
  expect_pytorchs("step", SCHEDULES(StepLR(o, 3, 0.5)));
  expect_pytorchs("multi", SCHEDULES(MultiStepLR(o, {2, 7, 7})));
  expect_pytorchs("constant", SCHEDULES(ConstantLR(o)));
  expect_pytorchs("linear", SCHEDULES(LinearLR(o, {1, 0, 10})));
  expect_pytorchs("polynomial", SCHEDULES(PolynomialLR(o, {9, 2})));
  expect_pytorchs("cosine", SCHEDULES(CosineAnnealingLR(o, 8, 0.01)));
  expect_pytorchs("restarts", SCHEDULES(CosineAnnealingWarmRestarts(o, 2, 2, 0.01)));
  expect_pytorchs("sequence", SCHEDULES(SequentialLR(o, {LinearLR(o, {0.1, 1, 4}), CosineAnnealingLR(o, 8)}, {4})));
  expect_pytorchs("chain", SCHEDULES(LinearLR(o), ExponentialLR(o, 0.9)));
  expect_pytorchs("plateau", [](Optimizer& o) {
    return std::vector{
        ReduceLROnPlateau(o, {.mode = "max", .factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.1})};
  });
}

TEST_F(Schedules, ThatHaveEndedLeaveARateAlone) {
  SGD optimizer = two_groups();
  LinearLR schedule(optimizer, {1, 0, 2});
  schedule.step(), schedule.step();
  optimizer.set_lr(0.5);
  schedule.step();
  EXPECT_EQ(optimizer.lr(), 0.5);
}

TEST_F(Schedules, RefuseBadOptionsAndChangeNoRate) {
  SGD optimizer = two_groups(), other = two_groups();
  EXPECT_REFUSED(StepLR(optimizer, 0), "step_size", "got 0");
  EXPECT_REFUSED(LinearLR(optimizer, {.start_factor = 2}), "start_factor", "got 2");
  EXPECT_REFUSED(LambdaLR(optimizer, [](std::int64_t) { return -1; }), "each rate");
  EXPECT_REFUSED(SequentialLR(optimizer, {StepLR(other, 1)}, {}), "another optimizer");
  EXPECT_REFUSED(SequentialLR(optimizer, {StepLR(optimizer, 1)}, {3}), "one fewer", "[3]");
  EXPECT_REFUSED(ReduceLROnPlateau(optimizer, {.mode = "up"}), "min or max");
  EXPECT_REFUSED(ReduceLROnPlateau(optimizer, {.cooldown = -3}), "cooldown", "got -3");
  StepLR schedule(optimizer, 1);
  optimizer.add_param_group({ones({1})}, {});
  EXPECT_REFUSED(schedule.step(), "2 groups", "has 3");
  EXPECT_EQ(optimizer.lr(), 1);
}

}  // namespace
}  // namespace sheaf::test
