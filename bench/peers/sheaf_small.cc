// The small program whose build time, start-up and memory are measured. libtorch_small.cc is its twin.

#include <sheaf/sheaf.h>

#include <cstdio>

int main() {
  using namespace sheaf;
  const nn::Sequential network{nn::Linear(3, 64), nn::Tanh(), nn::Linear(64, 2)};
  optim::Adam adam(network.parameters());
  const Tensor loss = network(randn({8, 3})).as<Tensor>().square().mean();
  loss.backward();
  adam.step();
  std::printf("%f\n", loss.item<double>());
}
