// Prints how many KiB the peak memory grows by while a DrQ-v2 encoder trains. Its twin is in footprint.py.

#include <sheaf/sheaf.h>

#include <fstream>
#include <iostream>

using namespace sheaf;

long peak_kibibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return std::stol(word);
}

int main() {
  nn::Sequential encoder{nn::Conv2d(9, 32, 3, {.stride = 2}), nn::ReLU()};
  for (int i = 0; i < 3; ++i) encoder.push_back(nn::Conv2d(32, 32, 3)), encoder.push_back(nn::ReLU());
  const Tensor images = randn({64, 9, 84, 84});
  const long before = peak_kibibytes();
  for (int step = 0; step < 5; ++step) encoder(images).sum().backward();
  std::cout << peak_kibibytes() - before << '\n';
}
