#pragma once

// What the examples train on. To train on a simulator of your own, derive from this as pendulum.h does.

#include <sheaf/tensordict.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/flags.h"

struct Spaces {
  std::int64_t action_size() const { return low.numel(); }

  std::int64_t observation_size;
  /// The bounds of an action, as vectors on the device.
  sheaf::Tensor low, high;
};

/// Several copies of a task that step together.
class Environments {
 public:
  virtual ~Environments() = default;

  virtual Spaces spaces() const = 0;
  /// [count, observation size].
  virtual sheaf::Tensor observe() const = 0;
  /// Applies "action", clipped to its bounds, and writes "obs", "reward", "done" and "terminated" under "next". An
  /// episode is done if it has terminated or run out of time, and then `observe` shows the start of another.
  virtual void step(sheaf::TensorDict& td) = 0;
  /// Those of the episodes so far, in the order in which they ended.
  virtual const std::vector<double>& returns() const = 0;

  /// All that it takes to go on from here.
  virtual sheaf::TensorDict state_dict() const = 0;
  virtual void load_state_dict(const sheaf::TensorDict& state) = 0;
};

/// Those that the flags name, on the first device.
std::unique_ptr<Environments> make_environments(const Flags& flags, int count, std::uint64_t seed);

/// The mean return of some fresh episodes, with the actions that `act` gives for the observations.
double evaluate(const Flags& flags, const std::function<sheaf::Tensor(const sheaf::Tensor&)>& act);
