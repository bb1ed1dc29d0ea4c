// SAC on a Pendulum that runs on the host. The algorithm is in sac.h.

#include "sac.h"

using namespace sheaf;

namespace {

void train(const Flags& flags) {
  const Device device = sac::device_of(flags);
  sac::Learner learner(device);
  // The first write gives the buffer its keys.
  TensorDict buffer({}, {std::min(flags.steps, sac::largest_buffer)});
  const Tensor filled = zeros({}, {DType::i64, device});

  // Each of these is recorded once, and then replayed.
  CapturedStep act(device, [&](TensorDict& td) { learner.act(td); }, {.replay_on_cpu = true});
  CapturedStep update(device, [&](TensorDict& /*td*/) { learner.update(buffer, filled); }, {.replay_on_cpu = true});

  Pendulums pendulum(1, flags.seed + 1, device);
  Progress progress(flags.steps);
  for (std::int64_t step = 0; step < flags.steps; ++step) {
    const bool is_exploring = step < sac::random_steps;
    TensorDict td = act(TensorDict({{"obs", pendulum.observe()}, {"is_exploring", is_exploring}}, {1}));
    pendulum.step(td);
    buffer.set_at(step % buffer.numel(), td[0]);
    filled.fill_(std::min(step + 1, buffer.numel()));
    if (!is_exploring) update();
    progress.report(step + 1, pendulum.returns());
  }
  learner.finish(flags, progress, pendulum.returns());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "SAC on Pendulum", {.steps = 10'000, .out = "runs/sac"}, train);
}
