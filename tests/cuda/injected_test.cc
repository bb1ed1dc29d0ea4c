// Failures that only simulated GPUs can be made to have.

#include <sheaf/capture.h>
#include <sheaf/gpu.h>

#include <cstdlib>
#include <latch>
#include <thread>

#include "cuda/handles.h"
#include "parallel/communicator.h"
#include "tests/cuda/on_gpu.h"
#include "tests/parallel/thread_ranks.h"
#include "tests/simulator/simulator.h"

namespace sheaf::test {
namespace {

using simulator::counters, simulator::Failure, simulator::inject;

class Injected : public OnSeveralGpus {
 protected:
  /// Uses every kind of kernel that needs scratch memory, forward and backward.
  static std::vector<double> workload() {
    const Tensor w = ones({3, 2}, here()).requires_grad_(), x = arange(1200, here()).view({600, 2});
    const Tensor y = linear(x, w, ones({3}, here())), order = argsort(x.t(), -1, {.descending = true})[0];
    (y[order].sum(0).sum() + nonzero(x).sum()).backward();
    return w.grad().to_vector<double>();
  }

  /// Fails `workload` at each chance in turn, and returns how many there were.
  template <class Expected>
  static int sweep(Failure failure, int times) {
    const std::vector<double> right = workload();
    empty_cache(device());
    const std::int64_t resources = counters().resources;
    for (int chance = 0;; ++chance) {
      inject(failure, chance, times);
      bool has_failed = false;
      try {
        EXPECT_EQ(workload(), right);
      } catch (const Expected&) {
        has_failed = true;
      }
      inject(failure, 0, 0);
      EXPECT_EQ(cudaGetLastError(), cudaSuccess);
      EXPECT_EQ(workload(), right) << "after failure " << chance;
      empty_cache(device());
      EXPECT_EQ(counters().resources, resources) << "after failure " << chance;
      if (!has_failed) return chance;
    }
  }
};

TEST_F(Injected, OutOfMemoryAnywhereLeaksNothing) { EXPECT_GT(sweep<OutOfMemoryError>(Failure::allocation, 2), 10); }

TEST_F(Injected, AFailedLaunchAnywhereLeaksNothing) { EXPECT_GT(sweep<Error>(Failure::launch, 1), 20); }

TEST_F(Injected, OutOfMemoryEmptiesTheCacheAndTriesAgain) {
  empty_cache(device());
  const Tensor pending = ones({5000}, here()).sum();
  inject(Failure::allocation);
  const Tensor x = ones({3}, here());
  EXPECT_EQ(memory_stats(device()).cached_bytes, 0);
  EXPECT_TRUE(has_values(x + pending, {5001, 5001, 5001}));
}

TEST_F(Injected, AFailedLaunchNamesTheOp) {
  const Tensor x = ones({2, 2}, here());
  inject(Failure::launch, 0, 2);
  EXPECT_REFUSED(x.tanh(), "tanh", to_string(device()), "injected");
  EXPECT_REFUSED(matmul(x, x), "matmul", to_string(device()), "[2, 2]");
}

TEST_F(Injected, ABiasIsAddedWithoutCublasLt) {
  const Tensor x = arange(6, here()).view({3, 2}), w = eye(2, here()), bias = tensor({10.F, 20.F}, here());
  const std::int64_t before = counters().launches;
  inject(Failure::heuristic);
  EXPECT_TRUE(has_values(linear(x, w, bias), {10, 21, 12, 23, 14, 25}));
  EXPECT_EQ(counters().launches, before + 2);
}

TEST_F(Injected, ALostDeviceThrowsButNeverEndsTheProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto lose_device = [] {
    const detail::cu::DeviceGuard current(device().index());
    const detail::cu::OwnedStream stream = detail::cu::make_stream();
    Tensor x = ones({2}, here());
    const gpu::StreamGuard guard(device(), stream.get());
    inject(Failure::crash);
    const bool is_reported = refuses([&] { x.exp().cpu(); }, {"CUDA error 719", "until the program restarts"});
    x = {};
    return is_reported && refuses([] { ones({2}, here()); }, {"CUDA error 719"});
  };
  EXPECT_EXIT(std::_Exit(lose_device() ? 0 : 1), testing::ExitedWithCode(0), "");
}

#ifdef SHEAF_HAS_NCCL

class InjectedNccl : public OnSeveralGpus {
 protected:
  void SetUp() override {
    OnSeveralGpus::SetUp();
    for (const Device where : devices()) buffers_.push_back(ones({2}, {.device = where}));
    resources_ = resources_in_use();
  }

  static std::int64_t resources_in_use() {
    for (const Device where : devices()) empty_cache(where);
    return counters().resources;
  }

  // A new communicator works, and nothing is left of the old one.
  void TearDown() override {
    if (IsSkipped()) return;
    detail::make_nccl_communicator(devices())->reduce(buffers_);
    EXPECT_EQ(buffers_[0].to_vector<float>()[1], gpu::device_count());
    EXPECT_EQ(resources_in_use(), resources_);
  }

  std::vector<Tensor> buffers_;
  std::int64_t resources_ = 0;
};

TEST_F(InjectedNccl, ARankFailsToStart) {
  inject(Failure::nccl_call, 1);
  EXPECT_REFUSED(detail::make_nccl_communicator(devices()), "NCCL start", "injected");
}

TEST_F(InjectedNccl, OneRanksCallFails) {
  const auto communicator = detail::make_nccl_communicator(devices());
  inject(Failure::nccl_call, 1);
  EXPECT_REFUSED(communicator->reduce(buffers_), "NCCL reduce", "injected");
  EXPECT_REFUSED(communicator->broadcast(buffers_), "NCCL reduce", "all ranks were stopped");
}

TEST_F(InjectedNccl, AnErrorInFlightEndsAWait) {
  const auto communicator = detail::make_nccl_communicator(devices());
  inject(Failure::nccl_error);
  communicator->reduce(buffers_);
  EXPECT_REFUSED(buffers_[1].cpu(), "NCCL", "injected");
}

TEST_F(InjectedNccl, ARankThatNeverArrivesMeetsTheDeadline) {
  setenv("SHEAF_NCCL_TIMEOUT", "0.5", 1);
  const auto communicator = detail::make_nccl_communicator(devices());
  unsetenv("SHEAF_NCCL_TIMEOUT");
  inject(Failure::nccl_hang);
  communicator->broadcast(buffers_);
  EXPECT_REFUSED(synchronize(device()), "NCCL", "not done after 0.5 s");
}

TEST_F(InjectedNccl, TheDeadlineFreesAThreadThatIsBlockedInCuda) {
  setenv("SHEAF_NCCL_TIMEOUT", "0.2", 1);
  const auto communicator = detail::make_nccl_communicator(devices());
  unsetenv("SHEAF_NCCL_TIMEOUT");
  inject(Failure::nccl_hang);
  communicator->reduce(buffers_);
  EXPECT_EQ(cudaStreamSynchronize(gpu::current_stream(device())), cudaSuccess);
  EXPECT_REFUSED(buffers_[0].cpu(), "NCCL", "not done after 0.2 s");
  EXPECT_REFUSED(communicator->reduce(buffers_), "not done after 0.2 s");
}

TEST_F(InjectedNccl, AnIdleCommunicatorOutlivesItsDeadline) {
  setenv("SHEAF_NCCL_TIMEOUT", "1", 1);
  const auto communicator = detail::make_nccl_communicator(devices());
  unsetenv("SHEAF_NCCL_TIMEOUT");
  communicator->broadcast(buffers_);
  for (const Device where : devices()) synchronize(where);
  std::this_thread::sleep_for(std::chrono::milliseconds(1300));
  EXPECT_NO_THROW(communicator->broadcast(buffers_));
}

TEST_F(InjectedNccl, AnOldVersionGetsOnlyOneCommunicator) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto make_several = [] {
    const auto make = [] { detail::make_nccl_communicator(devices()); };
    simulator::set_nccl_version(22501);
    make();
    const bool is_refused = refuses(make, {"2.25.1", "second communicator", "2.26.2"});
    simulator::set_nccl_version(22602);
    make();
    return is_refused;
  };
  EXPECT_EXIT(std::_Exit(make_several() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST_F(InjectedNccl, DestructionSurvivesAnUnseenError) {
  const auto communicator = detail::make_nccl_communicator(devices());
  inject(Failure::nccl_error);
  communicator->reduce(buffers_);
}

TEST_F(InjectedNccl, EveryRankOfAGroupSeesAFailure) {
  for (const Failure failure : {Failure::nccl_error, Failure::nccl_hang}) {
    inject(failure);
    run_ranks(
        {devices()[0], devices()[1]},
        [&](const parallel::ProcessGroup& group) {
          const Tensor x = ones({2}, {.device = group.device()});
          EXPECT_REFUSED(group.all_reduce(x).as<Tensor>().cpu(), "NCCL",
                         failure == Failure::nccl_error ? "injected" : to_string(group.device()), "restart the job");
        },
        2);
  }
}

TEST_F(InjectedNccl, AReplayThatHangsEndsAtTheTimeout) {
  std::latch is_replaying(2), is_injected(1);
  run_ranks(
      {devices()[0], devices()[1]},
      [&](const parallel::ProcessGroup& group) {
        const Tensor x = ones({2}, {.device = group.device()});
        CapturedStep step(group.device(), [&](TensorDict& td) { td.set("sum", group.all_reduce(x)); });
        for (int i = 0; i < 3; ++i) EXPECT_TRUE(has_values(step()["sum"], {2, 2}));
        is_replaying.arrive_and_wait();
        if (group.rank() == 0) inject(Failure::nccl_hang), is_injected.count_down();
        is_injected.wait();
        EXPECT_REFUSED(step()["sum"].cpu(), "NCCL", "not done after 2 s");
        EXPECT_REFUSED(step(), "restart the job");
      },
      2);
}

#endif

}  // namespace
}  // namespace sheaf::test
