#pragma once

// Runs a scenario plainly and captured.

#include <sheaf/sheaf.h>

#include "tests/support/testing.h"

namespace sheaf::test {

using Step = std::function<void(TensorDict&)>;
/// Gives either the function itself or its CapturedStep.
using Wrap = std::function<Step(Step)>;
using Scenario = std::function<std::vector<Tensor>(const Wrap&)>;

inline TensorDict call(const Step& step, TensorDict td = {}) {
  step(td);
  return td;
}

/// Real cuBLAS may sum in another order once a product has a tail.
inline bool tails_keep_bits(Device device) { return device.is_cpu() || SHEAF_GPUS_ARE_SIMULATED; }

/// Expects the same values from both runs, and returns the steps.
inline std::vector<std::shared_ptr<CapturedStep>> expect_same(Device device, const Scenario& scenario,
                                                              CapturePasses passes = {}) {
  passes.tails &= tails_keep_bits(device);
  manual_seed(1);
  const std::vector<Tensor> plain = scenario([](Step step) { return step; });
  std::vector<std::shared_ptr<CapturedStep>> steps;
  manual_seed(1);
  const std::vector<Tensor> captured = scenario([&](const Step& step) -> Step {
    const CaptureOptions options = {.replay_on_cpu = true, .passes = passes};
    return std::ref(*steps.emplace_back(std::make_shared<CapturedStep>(device, step, options)));
  });
  EXPECT_EQ(captured.size(), plain.size());
  for (std::size_t i = 0; i < std::min(plain.size(), captured.size()); ++i) {
    const testing::AssertionResult same = is_close(captured[i], plain[i], {0, 0});
    if (same) continue;
    ADD_FAILURE() << "result " << i << ": " << same.message() << '\n' << steps[0]->plan();
    break;
  }
  return steps;
}

}  // namespace sheaf::test
