// A Gaussian policy with 17 inputs, two tanh layers and 6 actions. The sizes are the batch and the layers' width.

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

nn::Sequential make_policy(std::int64_t width, Device device) {
  const nn::Sequential policy{nn::Linear(17, width),    nn::Tanh(),
                              nn::Linear(width, width), nn::Tanh(),
                              nn::Linear(width, 12),    nn::NormalParamExtractor()};
  policy.to(device);
  return policy;
}

void train(benchmark::State& state, const auto& policy, std::int64_t batch, Device device) {
  optim::Adam adam(policy.parameters());
  const Tensor obs = randn({batch, 17}, {.device = device}), action = randn({batch, 6}, {.device = device});
  measure(state, device, [&] {
    const auto [loc, scale] = policy(obs).template unpack<Tensor, Tensor>();
    adam.zero_grad();
    (-dist::Normal(loc, scale).log_prob(action).mean()).backward();
    adam.step();
  });
}

}  // namespace

void add_training(Device device) {
  add("act", {1, 64}, device, [=](benchmark::State& state) {
    const nn::Sequential policy = make_policy(64, device);
    const Tensor obs = randn({1, 17}, {.device = device});
    const NoGrad no_grad;
    measure(state, device, [&] {
      const auto [loc, scale] = policy(obs).unpack<Tensor, Tensor>();
      benchmark::DoNotOptimize(dist::Normal(loc, scale).sample());
    });
  });
  for (const Shape& sizes : {Shape{64, 64}, Shape{256, 256}, Shape{4096, 256}}) {
    add("step", sizes, device,
        [=](benchmark::State& state) { train(state, make_policy(sizes[1], device), sizes[0], device); });
  }
  if (device.is_cuda() && gpu::device_count() < 2) return;
  add("step_on_two", {4096, 256}, device, [=](benchmark::State& state) {
    const Device second = device.is_cuda() ? Device::cuda(1) : Device::cpu(1);
    train(state, parallel::DataParallel(make_policy(256, device), {device, second}), 4096, device);
  });
}

}  // namespace sheaf::bench
