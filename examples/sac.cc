// SAC on a simulator that runs on the host. The algorithm is in sac.h.

#include "sac.h"

using namespace sheaf;

namespace {

void train(const Flags& flags) {
  const Device device = sac::device_of(flags);
  const sac::Settings& settings = flags.has_robot() ? sac::for_robots : sac::for_pendulum;
  const auto environment = make_environments(flags, 1, flags.seed + 1);
  sac::Learner learner(settings, environment->spaces());
  ReplayBuffer buffer(std::min(flags.steps, sac::largest_buffer), {.device = device});

  // Each of these is recorded once, and then replayed.
  CapturedStep act(device, [&](TensorDict& td) { learner.act(td); }, {.replay_on_cpu = true});
  CapturedStep update(device, [&](TensorDict& /*td*/) { learner.update(buffer); }, {.replay_on_cpu = true});

  Progress progress(flags);
  for (std::int64_t step = 0; step < flags.steps; ++step) {
    const bool is_exploring = step < settings.random_steps;
    TensorDict td = act(TensorDict({{"obs", environment->observe()}, {"is_exploring", is_exploring}}, {1}));
    environment->step(td);
    buffer.add(td);
    if (!is_exploring) update();
    progress.report(step + 1, environment->returns());
  }
  learner.finish(flags, progress, environment->returns());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "SAC", {.steps = 10'000, .out = "runs/sac", .env = "Pendulum"}, train);
}
