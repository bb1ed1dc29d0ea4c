// The twin of sheaf_small.cc.

#include <torch/torch.h>

#include <cstdio>

int main() {
  using namespace torch;
  nn::Sequential network{nn::Linear(3, 64), nn::Tanh(), nn::Linear(64, 2)};
  optim::Adam adam(network->parameters());
  const Tensor loss = network->forward(torch::randn({8, 3})).square().mean();
  loss.backward();
  adam.step();
  std::printf("%f\n", loss.item<double>());
}
