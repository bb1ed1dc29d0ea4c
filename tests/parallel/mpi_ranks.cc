// Runs under mpirun. With no argument, each rank goes through the scenarios. With "stall", "exit" or "kill", rank 1
// does that, and the others print their errors.

#include <gtest/gtest.h>
#include <sheaf/mpi.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "tests/parallel/rank_scenarios.h"

namespace sheaf::test {
namespace {

const parallel::ProcessGroupOptions on_host = {.timeout = std::chrono::minutes(1), .device = Device()};

TEST(Mpi, HasSeveralRanksOnThisMachine) {
  EXPECT_GT(mpi::world(on_host).size(), 1);
  EXPECT_EQ(mpi::world().local_rank(), mpi::world().rank());
}

TEST(Mpi, CollectivesCarryAnyValue) { collectives_carry_any_value(mpi::world(on_host)); }
TEST(Mpi, TrainingMatchesOneProcess) { training_matches_one_process(mpi::world(on_host)); }
TEST(Mpi, UnusedParametersBuffersAndEmptyRanks) { unused_parameters_buffers_and_empty_ranks(mpi::world(on_host)); }
TEST(Mpi, ACapturedStepMatchesPlainCalls) { a_captured_step_matches_plain_calls(mpi::world(on_host)); }
TEST(Mpi, ARefusalInACapturedStepReachesEveryRank) {
  a_refusal_in_a_captured_step_reaches_every_rank(mpi::world(on_host));
}
TEST(Mpi, DisagreementsAreNamed) { disagreements_are_named(mpi::world(on_host)); }
TEST(Mpi, RunningNormsArePooled) { running_norms_are_pooled(mpi::world(on_host)); }
TEST(Mpi, AFailureReachesEveryRank) { a_failure_reaches_every_rank(mpi::world(on_host)); }

TEST(Mpi, ALargeTensorGoesInPieces) {
  const parallel::ProcessGroup group = mpi::world(on_host);
  const Tensor x = full({(1 << 24) + 3}, group.rank() + 1, {.dtype = DType::u8});
  EXPECT_EQ(group.broadcast(x, 1).as<Tensor>()[Slice(-5, none)].to_vector<int>(), std::vector(5, 2));
}

int lose_a_rank(std::string_view fault) {
  try {
    const parallel::ProcessGroup group =
        mpi::world({.timeout = std::chrono::seconds(fault == "exit" ? 60 : 3), .device = Device()});
    const parallel::DistributedDataParallel shared(nn::Linear(1, 1), group);
    const Tensor y = shared(ones({1}));
    if (group.rank() == 1 && fault == "kill") std::raise(SIGKILL);
    if (group.rank() == 1 && fault == "stall") std::this_thread::sleep_for(std::chrono::seconds(100));
    if (group.rank() != 1) y.backward();
    return 0;
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace
}  // namespace sheaf::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return argc > 1 ? sheaf::test::lose_a_rank(argv[1]) : RUN_ALL_TESTS();
}
