#include <sheaf/accessor.h>
#include <sheaf/random.h>

#include <thread>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

TEST(HostMemory, IsCachedReportedAndGivenBack) {
  const Device cpu;
  empty_cache(cpu);
  const MemoryStats before = memory_stats(cpu);
  const void* address = empty({1'000'000}).data<float>();
  EXPECT_GE(memory_stats(cpu).cached_bytes, 4'000'000U);
  const auto allocations = memory_stats(cpu).system_allocations;
  EXPECT_EQ(empty({999'999}).data<float>(), address);
  EXPECT_EQ(memory_stats(cpu).system_allocations, allocations);
  empty_cache(cpu);
  EXPECT_EQ(memory_stats(cpu).cached_bytes, 0U);
  EXPECT_EQ(memory_stats(cpu).reserved_bytes, before.reserved_bytes);
}

TEST(HostMemory, ReturnsFromOtherThreadsAndStaysBounded) {
  empty_cache({});
  const std::size_t before = memory_stats({}).reserved_bytes;
  std::vector<Tensor> tensors(1000);
  for (Tensor& x : tensors) x = empty({100});
  std::thread([&] { tensors.clear(); }).join();
  empty_cache({});
  EXPECT_EQ(memory_stats({}).reserved_bytes, before);

  for (const std::int64_t mebibytes : {300, 380, 440}) empty({mebibytes << 20}, {.dtype = DType::u8});
  EXPECT_LE(memory_stats({}).cached_bytes, std::size_t{1} << 30);
  empty_cache({});
}

TEST(Threads, DoNotChangeResults) {
  const int threads = get_num_threads();
  const Tensor x = randn({600, 701});
  const auto compute = [&](int budget) {
    set_num_threads(budget);
    EXPECT_EQ(get_num_threads(), budget);
    return std::vector{exp(x), x.t() + 1, x.sum(), x.sum(0), x.sum(1), x[arange(600)], matmul(x, x[Slice(0, 20)].t())};
  };
  const auto one = compute(1), three = compute(3);
  set_num_threads(threads);
  for (std::size_t i = 0; i < one.size(); ++i) EXPECT_TRUE(equal(one[i], three[i])) << i;
  EXPECT_REFUSED(set_num_threads(0), "set_num_threads", "got 0");
}

TEST(Simd, IsTheChosenPath) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) GTEST_SKIP() << "needs AVX2";
  EXPECT_TRUE(std::string_view(cpu_capability()).starts_with("AVX")) << cpu_capability();
#else
  EXPECT_STREQ(cpu_capability(), "NEON");
#endif
}

TEST(Accessors, FollowStridesAndCountAsWrites) {
  const Tensor x = arange(6.0).view({2, 3}), w = ones({1}, {.requires_grad = true}), y = (w * x).sum();
  EXPECT_EQ((Accessor<const float, 2>(x.t())(2, 1)), 5);
  y.backward({}, {.retain_graph = true});
  Accessor<float, 1>(x.select(1, 1))(1) = -1;
  EXPECT_TRUE(has_values(x, {0, 1, 2, 3, -1, 5}));
  EXPECT_REFUSED(y.backward(), "in place");
  EXPECT_REFUSED((Accessor<float, 1>(x)), "1 axes", "[2, 3]");
  EXPECT_REFUSED((Accessor<double, 2>(x)), "f32", "f64");
}

TEST(Accessors, OneThatIsKeptCannotSpoilAGradient) {
  const Tensor x = full({1}, 2.0), w = ones({1}, {.requires_grad = true});
  const Accessor<float, 1> writer(x);
  const Tensor y = w * x;
  writer(0) = 7;
  y.backward();
  EXPECT_TRUE(has_values(w.grad(), {2}));
}

}  // namespace
}  // namespace sheaf::test
