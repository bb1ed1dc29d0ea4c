#pragma once

// The table of cases, as keyed modules from "in0", "in1" and so on to "out0", "out1" and so on.

#include <optional>

#include "tests/ops/cases.h"

namespace sheaf::test {

struct KeyedCase {
  /// `example`, with `rows` other rows if it has a batch.
  TensorDict inputs(std::int64_t rows) const;

  std::string name;
  nn::Dispatch<std::function<void(TensorDict&)>> module;
  TensorDict example;
};

/// Each case with all its sizes fixed. Then again, if it runs with any length of its first axis, with that as a batch.
std::vector<KeyedCase> keyed_cases(Device device);

}  // namespace sheaf::test
