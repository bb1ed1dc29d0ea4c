// Runs with every GPU hidden, or in a build without CUDA.

#include <sheaf/gpu.h>

#include <cstdlib>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

TEST(NoGpu, EveryWayInSaysWhatIsMissing) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  setenv("SHEAF_SIMULATED_GPUS", "0", 1);
  const std::string_view remedy = SHEAF_HAS_BACK_END ? "nvidia-smi" : "install the CUDA Toolkit";
  EXPECT_EQ(gpu::device_count(), 0);
  EXPECT_REFUSED(zeros({1}, {.device = "cuda:0"}), remedy);
  EXPECT_REFUSED(synchronize("cuda:0"), remedy);
  EXPECT_REFUSED(gpu::current_stream("cuda:0"), remedy);
  EXPECT_REFUSED(gpu::StreamGuard("cuda:0", nullptr), remedy);
}

}  // namespace
}  // namespace sheaf::test
