#include <gtest/gtest.h>

#include <algorithm>

#include "tests/programs/program.h"

namespace sheaf::test {
namespace {

TEST(Programs, AgreeOnTheCpuAndOnAGpu) {
  if (!gpu::is_available()) GTEST_SKIP() << "needs a GPU";
  // A CPU tensor with no axes goes anywhere, but what is made from it stays on the CPU.
  const Excuse is_about_devices = [](const std::string& /*on_cpu*/, const std::string& on_gpu) {
    return on_gpu.find("the operands are on") != std::string::npos;
  };
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    const std::string found =
        shrunk_difference(random_program(seed), sheaf_on(Device()), sheaf_on(Device::cuda()), is_about_devices);
    ASSERT_TRUE(found.empty()) << "seed " << seed << ":\n" << found;
  }
}

TEST(Programs, ShrinkToTheStepThatIsWrong) {
  const Judge spoils_flip = [](Program program) {
    for (Step& step : program) {
      if (step.cpp.find("flip(") == std::string::npos) continue;
      step.run = [right = step.run](Variables& own) {
        right(own);
        own.x.rbegin()->second = own.x.rbegin()->second * 0;
      };
    }
    return sheaf_on(Device())(program);
  };
  std::string found;
  for (std::uint64_t seed = 0; found.empty() && seed < 100; ++seed)
    found = shrunk_difference(random_program(seed), sheaf_on(Device()), spoils_flip);
  EXPECT_NE(found.find("flip("), std::string::npos) << found;
  EXPECT_LE(std::ranges::count(found, ';'), 6) << found;
}

}  // namespace
}  // namespace sheaf::test
