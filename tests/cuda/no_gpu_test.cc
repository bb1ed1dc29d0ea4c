// Runs with every GPU hidden, or in a build without CUDA.

#include <sheaf/borrow.h>
#include <sheaf/capture.h>
#include <sheaf/gpu.h>
#include <sheaf/profiler.h>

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
  EXPECT_REFUSED(gpu::Event("cuda:0"), remedy);
  EXPECT_REFUSED(gpu::set_memory_limit("cuda:0", 1), remedy);
  EXPECT_REFUSED(Timer("cuda:0"), remedy);
  EXPECT_REFUSED(CapturedStep("cuda:0", [](TensorDict&) {}), remedy);
  const Tensor x = zeros({1});
  EXPECT_REFUSED(from_blob(x.data<float>(), {1}, {.device = "cuda:0"}), remedy);
  EXPECT_REFUSED(x.pin_memory(), remedy);
  EXPECT_FALSE(x.is_pinned());
  gpu::set_allow_tf32(true);
  EXPECT_TRUE(gpu::allow_tf32());
}

}  // namespace
}  // namespace sheaf::test
