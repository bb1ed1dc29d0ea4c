// What a CapturedStep and its tools do on any device. tests/cuda/capture_test.cc has the graphs.

#include <sheaf/capture.h>
#include <sheaf/random.h>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

TEST(CapturedStep, OnTheCpuItCallsTheFunction) {
  int calls = 0;
  CapturedStep step("cpu", [&](TensorDict& td) { td.set("y", td["x"] * ++calls); });
  const Tensor x = ones({}).requires_grad_();
  for (int i = 1; i <= 4; ++i) step({{"x", x}})["y"].backward();
  EXPECT_TRUE(has_values(x.grad(), {10}));
  EXPECT_EQ(step.replays(), 0);
  EXPECT_REFUSED(CapturedStep("cpu", nullptr), "empty");
  EXPECT_REFUSED(CapturedStep("cuda:99", [](TensorDict&) {}), "cuda");
}

SHEAF_SUITE_ON_EACH_BACK_END(Bounds);

TEST_P(Bounds, ATensorDrawsWhatANumberWould) {
  for (const DType dtype : {DType::i32, DType::i64}) {
    const Tensor drawn = randint(full({1}, 1000, here(dtype)), {9}, {.generator = Generator(4, device())});
    EXPECT_TRUE(equal(drawn.cpu(), randint(1000, {9}, {.generator = Generator(4)})));
  }
  EXPECT_EQ(randint(full({}, 2, here(DType::i64)), {1}).device(), device());
  EXPECT_EQ(randint(scalar(2), {1}, {.device = device()}).device(), device());
  EXPECT_REFUSED(randint(ones({}, here()), {1}), "one i64 or i32", "f32");
  EXPECT_REFUSED(randint(ones({2}, here(DType::i64)), {1}), "[2]");
  EXPECT_REFUSED(randint(ones({}, here(DType::i64)), {1}, {.dtype = DType::f32}), "to()");
  EXPECT_REFUSED(randint(zeros({}, here(DType::i64)), {1}).cpu(), "randint", "high");
}

}  // namespace
}  // namespace sheaf::test
