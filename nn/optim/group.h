#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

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

  ParameterGroup(const char* algorithm, const std::vector<Tensor>& parameters, double lr,
                 std::vector<Field> state_fields);
  virtual ~ParameterGroup() { *is_outdated_ = true; }

  /// Runs without recording.
  virtual void step() = 0;
  /// All options but the rate, by name.
  virtual Dict options() const = 0;
  /// A new group of the same algorithm, with the rate and the options in `saved`.
  virtual std::unique_ptr<ParameterGroup> with_options(const std::vector<Tensor>& parameters,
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

 protected:
  /// The rate as an f64 on a device, so that changing it needs no change to a captured step. A word of scratch space
  /// comes with it.
  struct OnDevice {
    Tensor lr, scratch;
  };
  const OnDevice& on(Device device);

  /// Makes the slot's state, as zeros, or brings it to where the parameter now is.
  void prepare(Slot& slot) const;
  /// Throws unless `low <= value < high`.
  void check_option(const char* option, double value, double low, double high) const;

 private:
  double lr_ = 0;
  std::vector<OnDevice> devices_;
  std::shared_ptr<std::atomic<bool>> is_outdated_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace sheaf::detail
