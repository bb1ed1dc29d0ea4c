#include "environments/environments.h"

#include <cmath>

#include "environments/pendulum.h"
#include "environments/robots.h"

using namespace sheaf;

std::unique_ptr<Environments> make_environments(const Flags& flags, int count, std::uint64_t seed) {
  if (flags.has_robot()) return make_robots(flags, count, seed);
  return std::make_unique<Pendulums>(count, seed, flags.devices[0]);
}

double evaluate(const Flags& flags, const std::function<Tensor(const Tensor&)>& act) {
  const NoGrad no_grad;
  const int episodes = flags.has_robot() ? 50 : 200;
  const auto environments = make_environments(flags, episodes, /*seed=*/12345);
  // Each plays one. The first episodes to end would be the worst.
  const Tensor returns = zeros({episodes, 1}, {DType::f64});
  for (Tensor is_playing = ones({episodes, 1}, {DType::boolean}); any(is_playing).item<bool>();) {
    TensorDict td({{"action", act(environments->observe())}}, {episodes});
    environments->step(td);
    returns += where(is_playing, td["next/reward"].cpu(), 0);
    is_playing = is_playing & ~td["next/done"].cpu();
  }
  const auto mean = returns.mean().item<double>();
  if (!std::isfinite(mean)) throw Error("training has diverged: the policy's return is not finite, so it is not saved");
  return mean;
}
