// The simulator counts the host's waits.

#include <sheaf/sheaf.h>

#include "tests/simulator/simulator.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

TEST(Waits, BuffersAndLogsNeverWaitForTheGpu) {
  const Device device = "cuda:0";
  const ScratchFolder folder;
  SummaryWriter writer(folder / "run");
  PrioritizedReplayBuffer buffer(5000, {.device = device});
  const TensorDict steps = TensorDict({{"x", rand({8, 3})}, {"next/done", rand({8, 3}) < 0.1}}, {8, 3}).to(device);
  const auto work = [&] {
    buffer.extend(steps), buffer.add(steps[0]);
    const TensorDict batch = buffer.sample(16);
    buffer.update_priority(batch["index"], batch["x"]);
    return buffer.sample_slices(4, 2)["x"].mean() + buffer.ReplayBuffer::sample(4)["x"].mean();
  };
  work();
  const std::int64_t before = simulator::counters().synchronisations;
  for (int i = 0; i < 3; ++i) work();
  // Only once, since the simulator takes a second look at unfinished work for a wait.
  writer.add_scalar("mean", work());
  EXPECT_EQ(simulator::counters().synchronisations, before);
  EXPECT_EQ(buffer.size(), 5 * 27);
  EXPECT_GT(simulator::counters().synchronisations, before);
}

}  // namespace
}  // namespace sheaf::test
