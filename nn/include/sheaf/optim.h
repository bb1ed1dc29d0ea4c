#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <vector>

#include "sheaf/tensordict.h"

namespace sheaf::detail {
class ParameterGroup;
}

namespace sheaf::optim {

/// Updates parameters from their gradients, and passes over those that have none. State follows a parameter that
/// `Module::to` moves, and is f32 for one that is f16 or bf16.
///
/// A group takes `parameters()` or `named_parameters()`. With names, its state has them too, and loading checks them.
/// Those overloads are templates only so that braces still mean a vector.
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
  static std::vector<Tensor> tensors_of(const TensorDict& named);
  void name_last_group(const TensorDict& named);

 private:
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
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options);
  template <std::same_as<TensorDict> Named>
  explicit SGD(const Named& parameters, const SGDOptions& options = {}) {
    add_param_group(parameters, options);
  }
  template <std::same_as<TensorDict> Named>
  void add_param_group(const Named& parameters, const SGDOptions& options) {
    add_param_group(tensors_of(parameters), options);
    name_last_group(parameters);
  }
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
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
  template <std::same_as<TensorDict> Named>
  explicit Adam(const Named& parameters, const AdamOptions& options = {}) {
    add_param_group(parameters, options);
  }
  template <std::same_as<TensorDict> Named>
  void add_param_group(const Named& parameters, const AdamOptions& options) {
    add_param_group(tensors_of(parameters), options);
    name_last_group(parameters);
  }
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
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options);
  template <std::same_as<TensorDict> Named>
  explicit AdamW(const Named& parameters, const AdamWOptions& options = {}) {
    add_param_group(parameters, options);
  }
  template <std::same_as<TensorDict> Named>
  void add_param_group(const Named& parameters, const AdamWOptions& options) {
    add_param_group(tensors_of(parameters), options);
    name_last_group(parameters);
  }
};

}  // namespace sheaf::optim
