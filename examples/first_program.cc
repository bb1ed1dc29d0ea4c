#include <sheaf/sheaf.h>

#include <iostream>

using namespace sheaf;

int main() {
  const Device device = gpu::is_available() ? "cuda:0" : "cpu:0";
  const Tensor obs = randn({4096, 1});
  const TensorDict data =
      TensorDict({{"obs", obs}, {"action", tanh(2 * obs) + 0.2 * randn_like(obs)}}, {4096}).to(device);

  const nn::Sequential network{nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 2), nn::NormalParamExtractor()};
  const nn::TensorDictModule policy(network, {"obs"}, {"loc", "scale"});
  policy.to(device);
  optim::Adam adam(policy.parameters(), {.lr = 1e-2});

  for (int step = 0; step < 500; ++step) {
    const TensorDict batch = policy(data[randint(4096, {128})]);
    adam.zero_grad();
    (-dist::Normal(batch["loc"], batch["scale"]).log_prob(batch["action"])).mean().backward();
    adam.step();
  }
  std::cout << "noise level: " << policy(data["obs"])[1].as<Tensor>().mean().item<float>() << '\n';  // About 0.2.
}
