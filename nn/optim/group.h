#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/ops/map_batch.h"
#include "sheaf/optim.h"

namespace sheaf::detail {

/// Parameters with one set of options. An algorithm derives from it.
class ParameterGroup {
 public:
  /// One kind of state that each parameter has: a step count, or an array of its shape in its compute type.
  struct Field {
    const char* name;
    bool is_count;
  };

  struct Slot {
    Tensor parameter;
    /// One per Field; empty until the parameter's first step.
    std::vector<Tensor> state = {};
  };

  ParameterGroup(const char* algorithm, const optim::Parameters& parameters, double lr,
                 std::vector<Field> state_fields);
  virtual ~ParameterGroup() { *is_outdated_ = true; }

  /// Runs without recording.
  virtual void step() = 0;
  /// All options but the rate, by name.
  virtual Dict options() const = 0;
  /// A new group of the same algorithm, with the rate and the options in `saved`.
  virtual std::unique_ptr<ParameterGroup> with_options(const optim::Parameters& parameters,
                                                       const Value& saved) const = 0;

  double lr() const { return lr_; }
  void set_lr(double lr);
  /// Tells a captured step that it depends on this group's being as it is, though no job may show that.
  void note_use() const;
  /// Has any such step recorded again.
  void outdate_captures() { *std::exchange(is_outdated_, std::make_shared<std::atomic<bool>>()) = true; }

  /// How a parameter's state for `field` is made.
  static TensorOptions options_of(const Field& field, const Tensor& parameter);

  const char* name;
  std::vector<Field> fields;
  std::vector<Slot> slots;
  /// One per slot, or none.
  std::vector<std::string> names;
  /// The rate that the first schedule found.
  std::optional<double> initial_lr;

 protected:
  /// The rate as an f64 on a device, so that changing it needs no change to a captured step. A word of scratch space
  /// comes with it.
  struct OnDevice {
    Tensor lr, scratch;
  };
  const OnDevice& on(Device device);

  /// Makes the slot's state, as zeros, or brings it to where the parameter now is.
  void prepare(Slot& slot) const;
  /// A parameter on its way through a step that is a series of kernels, each over all parameters.
  struct Move {
    Slot& slot;
    /// It starts as the gradient, in the compute type.
    Tensor direction, spare = {};
  };
  /// Takes the parameters that have a gradient through `turn`, and then moves them against their directions.
  void descend(double weight_decay, const std::function<void(std::span<Move>)>& turn);

  /// Calls `add(batch, move)` for each, and runs them in one kernel.
  void for_all(std::span<Move> moves, MapOp op, const auto& add) const {
    MapBatch batch(name, op);
    for (Move& move : moves) add(batch, move);
    batch.flush();
  }

  /// Throws unless `low <= value < high`.
  void check_option(const char* option, double value, double low, double high) const;

 private:
  double lr_ = 0;
  std::vector<OnDevice> devices_;
  std::shared_ptr<std::atomic<bool>> is_outdated_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace sheaf::detail
