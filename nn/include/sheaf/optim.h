#pragma once

#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sheaf/tensordict.h"
#include "sheaf/value.h"

namespace sheaf::detail {
class ParameterGroup;
}

namespace sheaf::optim {

/// What a group trains: `module.parameters()`, or several such lists and single tensors in braces. With
/// `module.named_parameters()`, the group's state has the names too, and loading checks them.
class Parameters : public std::vector<Tensor> {
 public:
  struct Part {
    Part(const Tensor& tensor) : tensors{tensor} {}
    Part(std::vector<Tensor> list) : tensors(std::move(list)) {}

    std::vector<Tensor> tensors;
  };

  /// An optimizer takes these too, since `Adam({list})` could otherwise mean a move from `Adam{list}`.
  using Parts = std::initializer_list<Part>;

  using std::vector<Tensor>::vector;
  Parameters() = default;
  Parameters(std::vector<Tensor> list) : std::vector<Tensor>(std::move(list)) {}
  template <std::convertible_to<std::vector<Tensor>> List>
  Parameters(const List& list) : Parameters(static_cast<std::vector<Tensor>>(list)) {}
  Parameters(Parts parts);
  Parameters(const TensorDict& named);

  /// One for each tensor, or none.
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
};

/// Updates parameters from their gradients, and passes over those that have none. State follows a parameter that
/// `Module::to` moves, and is f32 for one that is f16 or bf16.
class Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  virtual ~Optimizer();

  void step();
  /// Marks every gradient absent. The buffers stay, for the next backward pass.
  void zero_grad();

  std::size_t num_groups() const { return groups_.size(); }
  double lr(std::size_t group = 0) const;
  /// For all groups, or for one.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

  /// A copy of the options and of each parameter's state, which `save` can write.
  TensorDict state_dict() const;
  /// Takes a copy. If it throws, nothing has changed.
  void load_state_dict(const TensorDict& state);

 protected:
  Optimizer();
  void add(std::unique_ptr<detail::ParameterGroup> group);

 private:
  friend class LRScheduler;
  detail::ParameterGroup& group_at(std::size_t group) const;

  std::vector<std::unique_ptr<detail::ParameterGroup>> groups_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const Parameters& parameters, const SGDOptions& options = {});
  explicit SGD(Parameters::Parts parts, const SGDOptions& options = {}) : SGD(Parameters(parts), options) {}
  SGD(const Parameters&, std::floating_point auto) = delete;  // Name the option: {.lr = 3e-4}.
  void add_param_group(const Parameters& parameters, const SGDOptions& options);
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

/// A step is one fused pass over all of a group's parameters that share a type and a device.
class Adam : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {});
  explicit Adam(Parameters::Parts parts, const AdamOptions& options = {}) : Adam(Parameters(parts), options) {}
  Adam(const Parameters&, std::floating_point auto) = delete;  // Name the option: {.lr = 3e-4}.
  void add_param_group(const Parameters& parameters, const AdamOptions& options);
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam whose weight decay shrinks the parameters directly.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const Parameters& parameters, const AdamWOptions& options = {});
  explicit AdamW(Parameters::Parts parts, const AdamWOptions& options = {}) : AdamW(Parameters(parts), options) {}
  AdamW(const Parameters&, std::floating_point auto) = delete;  // Name the option: {.lr = 3e-4}.
  void add_param_group(const Parameters& parameters, const AdamWOptions& options);
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const Parameters& parameters, const RMSpropOptions& options = {});
  explicit RMSprop(Parameters::Parts parts, const RMSpropOptions& options = {}) : RMSprop(Parameters(parts), options) {}
  RMSprop(const Parameters&, std::floating_point auto) = delete;  // Name the option: {.lr = 3e-4}.
  void add_param_group(const Parameters& parameters, const RMSpropOptions& options);
};

/// What an Algorithm gets for one parameter's step.
struct Update {
  /// An option that is a number.
  double operator[](std::string_view option) const { return options[option].as<double>(); }

  /// Change it in place.
  Tensor parameter;
  /// In the type of the state. Leave it as it is.
  Tensor grad;
  /// In the order of the algorithm's names. Each starts as zeros, and is to be changed in place.
  const std::vector<Tensor>& state;
  /// The rate as an f64, and this step's number from 1 as an i64. They have no axes and are on the parameter's device,
  /// so that a captured step follows them.
  Tensor lr, step;
  const Dict& options;
};

/// An optimizer of your own, for Custom to run.
struct Algorithm {
  /// It is saved, and loading checks it.
  std::string name;
  /// "lr", and any other options, with their defaults.
  Dict defaults;
  /// The names of the tensors that each parameter keeps between steps.
  std::vector<std::string> state;
  /// Runs without recording.
  std::function<void(const Update&)> update;
};

/// It has groups, rates, schedules and a state to save as the others do, and can be captured.
class Custom : public Optimizer {
 public:
  /// `options` replaces some of the algorithm's defaults.
  Custom(Algorithm algorithm, const Parameters& parameters, const Dict& options = {});
  void add_param_group(const Parameters& parameters, const Dict& options);

 private:
  std::shared_ptr<const Algorithm> algorithm_;
};

}  // namespace sheaf::optim
