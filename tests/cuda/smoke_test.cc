// The first things to try on a new machine. Each needs more of it than the one before.

#include <sheaf/sheaf.h>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Smoke);

TEST_P(Smoke, DataGoesThereAndBack) { EXPECT_TRUE(has_values(values({1, 2, 3}), {1, 2, 3})); }

TEST_P(Smoke, AKernelRuns) { EXPECT_TRUE(has_values((arange(1024, here()) * 2).sum(), {1023 * 1024})); }

TEST_P(Smoke, AProductHasItsBiasAndItsGradient) {
  const Tensor weight = values({1, 2, 3, 4}).view({2, 2}).clone().requires_grad_();
  const Tensor y = linear(values({1, 10}).view({1, 2}), weight, values({100, 200}));
  y.sum().backward();
  EXPECT_TRUE(has_values(y, {121, 243}));
  EXPECT_TRUE(has_values(weight.grad(), {1, 10, 1, 10}));
}

TEST_P(Smoke, ACapturedStepReplays) {
  const Tensor x = ones({2, 2}, here());
  CapturedStep step(device(), [&](TensorDict&) { x.copy_(matmul(x, ones_like(x))); });
  for (int i = 0; i < 5; ++i) step();
  EXPECT_TRUE(has_values(x, {32, 32, 32, 32}));
  EXPECT_EQ(step.replays() > 0, device().is_cuda());
}

}  // namespace
}  // namespace sheaf::test
