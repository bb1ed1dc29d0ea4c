// What only the simulator can show about captured steps, pinned copies, TF32 and NVTX.

#include <nvtx3/nvToolsExt.h>
#include <sheaf/gpu.h>
#include <sheaf/sheaf.h>

#include "cuda/kernels/launch.cuh"
#include "tests/cuda/cost.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using Simulated = OnGpu;

__global__ void triple(float* x) { x[threadIdx.x] *= 3; }

TEST_F(Simulated, AReplayIsOneLaunchWithTheUsersKernelInIt) {
  const Tensor x = ones({2}, here()), leaf = ones({2}, here()).requires_grad_();
  CapturedStep step(device(), [&](TensorDict&) {
    const detail::cu::Queue queue(device());
    EXPECT_EQ(queue.stream, gpu::current_stream(device()));
    detail::cu::launch("triple", queue, {1, 2}, triple, x.mutable_data<float>());
  });
  step();
  step();
  const Tensor spoiled = (leaf * x).sum();
  const simulator::Counters cost = cost_of([&] { step(); });
  EXPECT_EQ(cost.launches, 1);
  EXPECT_TRUE(has_values(x, {27, 27}));
  EXPECT_REFUSED(spoiled.backward(), "changed in place");
}

TEST_F(Simulated, ASteadyCapturedStepOnlyAddsACopyForEachInputAndOutput) {
  const nn::Linear model(3, 2);
  model.to(device());
  optim::Adam adam(model.parameters());
  CapturedStep step(device(), [&](TensorDict& td) {
    adam.zero_grad();
    td.set("loss", square(model(td["x"])).mean())["loss"].backward();
    adam.step();
  });
  const Tensor x = ones({4, 3}, here());
  for (int i = 0; i < 4; ++i) step({{"x", x}});
  const simulator::Counters cost = cost_of([&] { step({{"x", x}}); });
  EXPECT_EQ(cost.launches, 3);
  EXPECT_EQ(cost.synchronisations, 0);
  EXPECT_EQ(cost.allocations, 0);
  EXPECT_EQ(cost.transfers, 0);
  EXPECT_EQ(cost.resources, 0);
}

TEST_F(Simulated, ACaptureThatCudaRejectsRunsNothingAndLeaksNothing) {
  const Tensor leaf = ones({2}, here()).requires_grad_();
  const auto attempt = [&] {
    CapturedStep step(device(), [&](TensorDict&) { leaf.sum().backward(); });
    step();
    leaf.set_grad({});
    simulator::inject(simulator::Failure::capture);
    EXPECT_REFUSED(step(), "CUDA rejected the capture", "none of this step has run");
    EXPECT_FALSE(leaf.grad().defined());
    for (int i = 0; i < 3; ++i) step();
    EXPECT_TRUE(has_values(leaf.grad(), {3, 3}));
    leaf.set_grad({});
  };
  const auto settled = [&] {
    attempt();
    empty_cache(device());
  };
  settled();
  EXPECT_EQ(cost_of(settled).resources, 0);
}

TEST_F(Simulated, NonBlockingCopiesDoNotWait) {
  const Tensor from = full({4}, 2.0).pin_memory(), to = zeros({4}).pin_memory();
  const simulator::Counters cost = cost_of([&] { to.copy_(from.to(device(), {true}) * 3, {true}); });
  EXPECT_EQ(cost.synchronisations, 0);
  EXPECT_EQ(cost.transfers, 2);
  EXPECT_TRUE(has_values(to, {0, 0, 0, 0}));
  synchronize(device());
  EXPECT_TRUE(has_values(to, {6, 6, 6, 6}));
}

TEST_F(Simulated, PinnedMemoryIsCached) {
  empty_cache(device());
  EXPECT_EQ(cost_of([] { zeros({100}).pin_memory(); }).resources, 1);
  EXPECT_EQ(cost_of([] { zeros({101}).pin_memory(); }).resources, 0);
  EXPECT_EQ(cost_of([] { empty_cache(device()); }).resources, -1);
}

// A real cuBLAS is only allowed to round, and the simulated one always does.
TEST_F(Simulated, Tf32IsOptInAndACapturedStepFollowsIt) {
  constexpr double fine = 1 + 0x1p-15;
  const Tensor x = full({1, 1}, fine, here()), one = ones({1, 1}, here()), zero = zeros({1}, here());
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", cat({matmul(x, one), linear(x, one, zero)})); });
  EXPECT_FALSE(gpu::allow_tf32());
  for (const bool allow : {false, true, false}) {
    gpu::set_allow_tf32(allow);
    const double expected = allow ? 1 : fine;
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(has_values(step()["y"], {expected, expected}, {0, 0}));
    EXPECT_TRUE(has_values(matmul(x.to(DType::f64), one.to(DType::f64)), {fine}, {0, 0}));
  }
}

TEST_F(Simulated, NvtxRangesNestAndTheProfilersCountsAreTheSimulators) {
  const Tensor x = rand({300, 3}, {.device = device()});
  {
    const NvtxRange outer("update"), inner("sort");
    const Profiler profiler;
    const simulator::Counters cost = cost_of([&] { linear(x, x[argsort(x.sum(1))], x[{Slice(), 0}]).sum(); });
    std::int64_t launches = 0;
    for (const Profiler::Row& row : profiler.rows()) launches += row.launches;
    EXPECT_EQ(launches, cost.launches);
    EXPECT_EQ(simulator::open_ranges, std::vector<std::string>({"update", "sort"}));
  }
  EXPECT_TRUE(simulator::open_ranges.empty());
}

}  // namespace
}  // namespace sheaf::test
