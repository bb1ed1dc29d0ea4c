#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "sheaf/tensordict.h"

namespace sheaf {

/// A function over a TensorDict that a GPU replays as one CUDA graph. On the CPU, the function is simply called.
///
///     CapturedStep update(device, [&](TensorDict& batch) { ...; batch.set("loss", loss); });
///     update(batch);
///
/// Every call is exactly one step: the first two or so run the function, the next records it, and later ones replay
/// that. Other keys, shapes, types or non-tensor entries get a graph of their own. A replay repeats the GPU's work and
/// none of your C++, so pass whatever varies in the TensorDict, or write it in place to a tensor that the function
/// uses.
class CapturedStep {
 public:
  CapturedStep(Device device, std::function<void(TensorDict&)> function);
  CapturedStep(CapturedStep&&) noexcept;
  CapturedStep& operator=(CapturedStep&&) noexcept;
  ~CapturedStep();

  /// Changes `td` as the function does. On a GPU, the function gets copies of its tensors on that device, and what it
  /// sets comes back without a history, in memory that later calls leave alone.
  void operator()(TensorDict& td);
  /// A temporary is filled and returned.
  TensorDict operator()(TensorDict&& td = {});

  /// How many calls so far have launched a graph.
  std::int64_t replays() const;

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace sheaf
