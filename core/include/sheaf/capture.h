#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "sheaf/tensordict.h"

namespace sheaf {

/// The ways in which a recording is rewritten. Switch one off to measure what it gains, or to rule it out as a cause.
struct CapturePasses {
  /// Drops work whose results nothing reads.
  bool dead_results = true;
  /// Does work whose results never change only once.
  bool constants = true;
  /// Has a matrix product apply the ReLU, the tanh or the ReLU's gradient that follows it.
  bool tails = true;
  /// Drops copies that only give values another place.
  bool copies = true;
  /// Joins element-wise ops into one kernel.
  bool chains = true;
  /// Has a GPU do several small sums in one kernel.
  bool sums = true;
  /// Lets a GPU run independent work side by side.
  bool branches = true;
};

struct CaptureOptions {
  /// Records and replays on the CPU too, with the same rules as on a GPU.
  bool replay_on_cpu = false;
  /// For finding faults, on any device: runs the function at every call, and throws if it does not do what it did.
  bool verify = false;
  CapturePasses passes = {};
};

/// What a replay runs. The copies into and out of the TensorDict are not part of it.
struct CapturePlan {
  /// The kernels that the function asked for.
  std::int64_t ops = 0;
  /// The kernels and library calls of a replay, and how many of them must run one after another.
  std::int64_t launches = 0, longest_chain = 0;
  /// A line for each: its place in the longest chain that leads to it, its branch, and the ops that it stands for.
  std::vector<std::string> steps = {};
};

std::ostream& operator<<(std::ostream& out, const CapturePlan& plan);

/// A function over a TensorDict that is recorded once, fused, and then replayed: on a GPU as one CUDA graph. On the
/// CPU, the function is simply called, unless the options ask for more.
///
///     CapturedStep update(device, [&](TensorDict& batch) { ...; batch.set("loss", loss); });
///     update(batch);
///
/// Every call is exactly one step: the first two or so run the function, the next records it, and later ones replay
/// that. Other keys, shapes, types or non-tensor entries get a recording of their own. A replay repeats the work on
/// tensors and none of your C++, so pass whatever varies in the TensorDict, or write it in place to a tensor that the
/// function uses.
class CapturedStep {
 public:
  CapturedStep(Device device, std::function<void(TensorDict&)> function, const CaptureOptions& options = {});
  CapturedStep(CapturedStep&&) noexcept;
  CapturedStep& operator=(CapturedStep&&) noexcept;
  ~CapturedStep();

  /// Changes `td` as the function does. Where steps are replayed, the function gets copies of its tensors on the step's
  /// device, and what it sets comes back without a history, in memory that later calls leave alone.
  void operator()(TensorDict& td);
  /// A temporary is filled and returned.
  TensorDict operator()(TensorDict&& td = {});

  /// How many calls so far have made or replayed a recording.
  std::int64_t replays() const;
  /// That of the recording which was used last. All its counts are 0 until there is one.
  CapturePlan plan() const;

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace sheaf
