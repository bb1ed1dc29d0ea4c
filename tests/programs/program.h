#pragma once

// Random programs over views, indexing, in-place writes, type promotion, gradients and TensorDict edits. Two judges run
// one, and must agree. Its values are small and exact in binary, so that any difference is a fault and not rounding.

#include <sheaf/sheaf.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace sheaf::test {

/// A program's variables: `x0`, `x1` and so on, and `td`.
struct Variables {
  Device device;
  std::map<int, Tensor> x = {};
  TensorDict td = TensorDict({}, {2});
};

/// One statement, in three forms.
struct Step {
  std::string cpp, python;
  std::function<void(Variables&)> run;
};

using Program = std::vector<Step>;

/// The same for one seed everywhere. Some of its steps are refused.
Program random_program(std::uint64_t seed);

struct Verdict {
  /// For each step, its error or nothing.
  std::vector<std::string> refusals;
  /// A line for each variable, gradient and entry at the end, as in "x3 f32 [2] 1 -0.5".
  std::vector<std::string> values;
};

using Judge = std::function<Verdict(const Program&)>;

Judge sheaf_on(Device device);

/// Whether a step may be left out when just one judge refuses it. One of the two errors is empty.
using Excuse = std::function<bool(const std::string& refusal, const std::string& other_refusal)>;

/// Nothing if the judges agree. Otherwise the fewest lines of C++ that it finds on which they differ, and how.
std::string shrunk_difference(const Program& program, const Judge& one, const Judge& other, const Excuse& excuse = {});

}  // namespace sheaf::test
