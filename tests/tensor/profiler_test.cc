#include <sheaf/profiler.h>
#include <sheaf/random.h>

#include <chrono>
#include <thread>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Profiling);

Profiler::Row row_of(const Profiler& profiler, std::string_view op) {
  for (const Profiler::Row& row : profiler.rows()) {
    if (row.op == op) return row;
  }
  return {};
}

TEST_P(Profiling, CountsEachOpWhileItLives) {
  const Tensor x = ones({8, 8}, here()).requires_grad_(), y = ones({8, 8}, here());
  exp(x);
  const Profiler profiler;
  for (int i = 0; i < 3; ++i) tanh(x);
  y.sigmoid_();
  std::thread([&] { matmul(y, y); }).join();
  sin(x).backward(y);

  const Profiler::Row row = row_of(profiler, "tanh");
  EXPECT_EQ(row.device, device());
  EXPECT_EQ(row.calls, 3);
  EXPECT_EQ(row.allocations, 3);
  EXPECT_EQ(row.launches, device().is_cuda() ? 3 : 0);
  EXPECT_EQ(row_of(profiler, "sigmoid").calls, 1);
  EXPECT_EQ(row_of(profiler, "sigmoid").allocations, 0);
  EXPECT_EQ(row_of(profiler, "matmul").kernels, device().is_cuda() ? "cuBLAS" : "");
  EXPECT_EQ(row_of(profiler, "matmul").calls, 1);
  EXPECT_EQ(row_of(profiler, "sin_grad").calls, 1);
  EXPECT_EQ(row_of(profiler, "exp").calls, 0);
  const std::string table = to_string(profiler);
  for (const char* word : {"launches", "sin_grad", "total"}) EXPECT_NE(table.find(word), std::string::npos) << table;
}

TEST_P(Profiling, ShowsWhichKernelRan) {
  const Tensor x = ones({8, 8}, here());
  const Profiler profiler;
  exp(x);
  log(x[{Slice(), Slice(0, none, 3)}]);
  EXPECT_EQ(row_of(profiler, "exp").kernels, device().is_cuda() ? "exp (128-bit)" : "");
  EXPECT_EQ(row_of(profiler, "log").kernels, device().is_cuda() ? "log" : "");
  EXPECT_EQ(row_of(profiler, "log").calls, 1);
}

TEST_P(Profiling, ChangesNoResult) {
  const auto compute = [] {
    const Tensor x = randn({6, 4}, {.generator = Generator(1, device())}).requires_grad_();
    const Tensor y = cumsum(softmax(x, 1)[argsort(x[{Slice(), 0}])], 0);
    (y[y > 0.5].sum() + linear(x, x, x[{Slice(), 0}]).amax()).backward();
    return x.grad().cpu();
  };
  const Tensor plain = compute();
  const Profiler profiler;
  EXPECT_TRUE(equal(compute(), plain));
  EXPECT_GT(profiler.rows().size(), 8);
}

TEST_P(Profiling, TimesNest) {
  using Clock = std::chrono::steady_clock;
  const Tensor x = ones({200'000}, here());
  synchronize(device());
  const Clock::time_point start = Clock::now();
  const Timer timer(device());
  const Profiler profiler;
  sin(x);
  const double whole = timer.seconds(), wall = std::chrono::duration<double>(Clock::now() - start).count();
  EXPECT_GT(row_of(profiler, "sin").seconds, 0);
  EXPECT_LE(row_of(profiler, "sin").seconds, whole);
  EXPECT_LE(whole, wall);
  EXPECT_GE(timer.seconds(), whole);
}

TEST(Profiler, ThereIsOneAtATime) {
  {
    const Profiler first;
    const NvtxRange range("test");
    EXPECT_REFUSED(Profiler(), "another one");
    empty({1});
  }
  const Profiler second;
  const Tensor x = zeros({1});
  for (int i = 0; i < 5000; ++i) x.neg_();
  EXPECT_EQ(row_of(second, "copy").allocations, 1);
  EXPECT_EQ(row_of(second, "neg").calls, 5000);
}

}  // namespace
}  // namespace sheaf::test
