#pragma once

#include <fmt/format.h>
#include <sheaf/sheaf.h>

#include "support/flags.h"

/// Writes `weights` as policy.safetensors. `greedy` takes raw observations to actions, and goes to policy.onnx.
inline void save_policy(const Flags& flags, const sheaf::TensorDict& weights, const sheaf::nn::Sequential& greedy,
                        std::int64_t observation_size) {
  using namespace sheaf;
  const std::string stem = flags.out + "/policy";
  save(weights, stem + ".safetensors");
  const TensorDict example({{"obs", zeros({1, observation_size}, {.device = flags.devices[0]})}}, {1});
  nn::save_onnx(nn::TensorDictModule(greedy, {"obs"}, {"action"}), example, stem + ".onnx");
  fmt::print("Saved {0}.safetensors and {0}.onnx\n", stem);
}
