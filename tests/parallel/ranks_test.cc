#include <latch>

#include "tests/parallel/devices.h"
#include "tests/parallel/rank_scenarios.h"
#include "tests/parallel/thread_ranks.h"

namespace sheaf::test {
namespace {

using parallel::ProcessGroup;

class Ranks : public OnEachBackEnd {
 protected:
  static void on_two_and_three(Scenario scenario) {
    for (const int count : {2, 3}) {
      NEED_DEVICES(own, count);
      run_ranks(own[0].is_cpu() ? std::vector<Device>(own.size()) : own, scenario);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Each, Ranks, testing::Values(BackEnd::cpu, BackEnd::cuda), back_end_name);

TEST_P(Ranks, CollectivesCarryAnyValue) { on_two_and_three(collectives_carry_any_value); }
TEST_P(Ranks, TrainingMatchesOneProcess) { on_two_and_three(training_matches_one_process); }
TEST_P(Ranks, UnusedParametersBuffersAndEmptyRanks) { on_two_and_three(unused_parameters_buffers_and_empty_ranks); }
TEST_P(Ranks, ACapturedStepMatchesPlainCalls) { on_two_and_three(a_captured_step_matches_plain_calls); }
TEST_P(Ranks, ARefusalInACapturedStepReachesEveryRank) {
  on_two_and_three(a_refusal_in_a_captured_step_reaches_every_rank);
}
TEST_P(Ranks, DisagreementsAreNamed) { on_two_and_three(disagreements_are_named); }
TEST_P(Ranks, RunningNormsArePooled) { on_two_and_three(running_norms_are_pooled); }
TEST_P(Ranks, AFailureReachesEveryRank) { on_two_and_three(a_failure_reaches_every_rank); }

TEST_P(Ranks, AWorldOfOneNeedsNoTransport) {
  const ProcessGroup alone({.device = device()});
  collectives_carry_any_value(alone);
  training_matches_one_process(alone);
  a_captured_step_matches_plain_calls(alone);
  EXPECT_REFUSED(ProcessGroup({.timeout = std::chrono::seconds(0)}), "timeout");
}

TEST(HostRanks, OneThatStallsOrLeavesIsNamed) {
  std::latch others_gave_up(2);
  run_ranks(
      std::vector<Device>(3),
      [&](const ProcessGroup& group) {
        if (group.rank() == 1) return others_gave_up.wait();
        EXPECT_REFUSED(group.barrier(), "rank 1", "did not answer", "0.3 s");
        EXPECT_REFUSED(group.gather(0), "broken", "rank 1");
        others_gave_up.count_down();
      },
      0.3);
  run_ranks(std::vector<Device>(2), [](const ProcessGroup& group) {
    if (group.rank() == 1) return;
    EXPECT_REFUSED(group.barrier(), "rank 1 has exited");
  });
}

TEST(HostRanks, ASkippedBackwardPassBreaksTheGroup) {
  run_ranks(std::vector<Device>(2), [](const ProcessGroup& group) {
    const parallel::DistributedDataParallel shared(nn::Linear(1, 1), group);
    const Tensor y = shared(ones({1}));
    EXPECT_REFUSED(group.rank() == 0 ? y.backward() : group.barrier(), "backward pass", "rank 1 is in barrier");
    EXPECT_REFUSED(group.barrier(), "broken");
  });
}

TEST(HostRanks, BackwardPassesOfDifferentCallsNeverMix) {
  run_ranks(std::vector<Device>(2), [](const ProcessGroup& group) {
    const parallel::DistributedDataParallel shared(nn::Linear(1, 1), group);
    const Tensor first = shared(ones({1})), second = shared(ones({1}));
    EXPECT_REFUSED((group.rank() == 0 ? first : second).backward(), "rank 1 is in", "backward pass of call");
  });
}

TEST(HostRanks, ABucketLeavesWhileTheBackwardPassGoesOn) {
  run_ranks(std::vector<Device>(2), [](const ProcessGroup& group) {
    using Tensors = Function::Tensors;
    std::size_t started_midway = 0;
    const Function spy = {"spy", [](const Tensors& in, Tensors&) { return in; },
                          [&](const Tensors& grads, const Tensors&) {
                            started_midway = collectives_started_here();
                            return grads;
                          }};
    const nn::Sequential network{nn::Linear(1, 1), [&](const Tensor& x) { return spy({x})[0]; }, nn::Linear(1, 1)};
    const Tensor y = parallel::DistributedDataParallel(network, group, {.bucket_bytes = 1})(ones({1}));
    const std::size_t before = collectives_started_here();
    y.backward();
    EXPECT_EQ(started_midway - before, 2U);
    EXPECT_EQ(collectives_started_here() - before, 4U);
  });
}

}  // namespace
}  // namespace sheaf::test
