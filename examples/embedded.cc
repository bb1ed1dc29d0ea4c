// SAC inside a GPU simulator. The pendulums step in the simulator's own kernel and live in its own memory, which sheaf
// borrows. Acting, that kernel, the replay buffer and the update are one CUDA graph. While it trains, nothing crosses
// to the host but each episode's mean return, for the progress report.

#include <sheaf/gpu.h>

#include <cstddef>

#include "cuda_pendulums.h"
#include "environments/pendulum.h"
#include "sac.h"

using namespace sheaf;

namespace {

using Rod = CudaPendulums::Rod;

constexpr std::int64_t environments = 8;

/// One field of every rod, as [environments, width]. The deleter holds the simulator, so its memory outlives the tensor
/// and the work that is queued on it.
Tensor field(const CudaPendulums& simulator, Device device, std::size_t offset, int width) {
  void* first = reinterpret_cast<char*>(simulator.rods()) + offset;
  return from_blob(first, {environments, width},
                   {.dtype = DType::f32,
                    .device = device,
                    .strides = Shape{sizeof(Rod) / sizeof(float), 1},
                    .deleter = [simulator](void* /*data*/) {}});
}

void train(const Flags& flags) {
  const Device device = sac::device_of(flags);
  if (device.is_cpu())
    throw Error("this simulator runs in a CUDA kernel; use a GPU, or ./dev example embedded --simulate 1");
  const CudaPendulums simulator(environments, flags.seed + 1, device.index());
  const Tensor torque = field(simulator, device, offsetof(Rod, torque), 1),
               obs = field(simulator, device, offsetof(Rod, obs), 3),
               next_obs = field(simulator, device, offsetof(Rod, next_obs), 3),
               reward = field(simulator, device, offsetof(Rod, reward), 1),
               episode_return = field(simulator, device, offsetof(Rod, episode_return), 1);

  // The simulator set itself up on its own stream. From here on it uses sheaf's.
  const gpu::Event started(device);
  started.record(simulator.stream());
  started.wait();

  sac::Learner learner(sac::for_pendulum, Pendulums::spaces_on(device));
  ReplayBuffer buffer(std::min(flags.steps, sac::largest_buffer / environments) * environments, {.device = device});
  const Tensor never = full({environments, 1}, false, {.device = device});

  CapturedStep step(device, [&](TensorDict& input) {
    const Value is_exploring = input.get("is_exploring");
    // A clone, since the kernel is about to overwrite it.
    TensorDict td({{"obs", obs.clone()}, {"is_exploring", is_exploring}}, {environments});
    learner.act(td);
    torque.copy_(td["action"]);
    simulator.step(gpu::current_stream(device));

    buffer.add(td.set("next/obs", next_obs).set("next/reward", reward).set("next/terminated", never));
    if (!is_exploring.as<bool>()) learner.update(buffer);
  });

  std::vector<double> returns;
  Progress progress(flags);
  for (std::int64_t steps = 1; steps <= flags.steps; ++steps) {
    step({{"is_exploring", steps <= sac::for_pendulum.random_steps}});
    if (steps % CudaPendulums::episode_length == 0) returns.push_back(episode_return.mean().item<double>());
    if (steps == flags.steps) synchronize(device);  // For the speed, which would otherwise be that of queueing.
    progress.report(steps, returns);
  }
  fmt::print("{} of {} steps, of {} pendulums each, were one graph launch\n", step.replays(), flags.steps,
             environments);
  learner.finish(flags, progress, returns);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "SAC inside a CUDA simulator", {.steps = 10'000, .out = "runs/embedded"}, train);
}
