#pragma once

#include <concepts>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sheaf/tensordict.h"

namespace sheaf::detail {
struct ModuleAccess;
}  // namespace sheaf::detail

namespace sheaf::nn {

class Module;

/// A leaf tensor that a module learns. Copies are the same tensor, so `b.weight = a.weight` ties two layers.
class Parameter : public Tensor {
 public:
  /// Undefined, like an absent bias.
  Parameter() = default;
  /// Shares the memory of `values`, but not its history.
  explicit Parameter(const Tensor& values, bool requires_grad = true);
  Parameter(const Parameter&) = default;
  Parameter(Parameter&&) noexcept = default;
  Parameter& operator=(const Parameter&) & = default;
  Parameter& operator=(Parameter&&) & noexcept = default;
  ~Parameter() = default;
};

/// What `Module::members` calls with each of its parts. Undefined tensors are passed over.
class Members {
 public:
  void operator()(std::string_view name, Parameter& parameter) {
    if (parameter.defined()) visit(name, parameter, true);
  }
  /// A plain Tensor is a buffer: it is moved, saved and replicated, but not learned. Update it in place.
  void operator()(std::string_view name, Tensor& buffer) {
    if (buffer.defined()) visit(name, buffer, false);
  }
  /// With an empty name, the child's members count as this module's own.
  void operator()(std::string_view name, Module& child) { visit(name, child); }

  /// The elements are named "name.0", "name.1" and so on.
  template <class T>
  void operator()(std::string_view name, std::vector<T>& elements) {
    const std::string prefix = name.empty() ? "" : std::string(name) + ".";
    for (std::size_t i = 0; i < elements.size(); ++i) (*this)(prefix + std::to_string(i), elements[i]);
  }
  template <class T>
  void operator()(std::string_view name, std::optional<T>& member) {
    if (member) (*this)(name, *member);
  }

  /// True during `clone`. A module that only refers to a child must first take a copy of it.
  virtual bool is_cloning() const { return false; }
  /// True during `to(dtype)`. A module leaves out what must keep its type.
  virtual bool is_converting() const { return false; }

 protected:
  ~Members() = default;

 private:
  virtual void visit(std::string_view name, Tensor& tensor, bool is_parameter) = 0;
  virtual void visit(std::string_view name, Module& child) = 0;
};

struct LoadStateOptions {
  /// Refuses missing and extra keys.
  bool strict = true;
};

/// What `load_state_dict` passed over.
struct IncompatibleKeys {
  /// In the module, but not in the state.
  Keys missing_keys;
  /// In the state, but not in the module.
  Keys unexpected_keys;
};

/// `state` with `prefix`, such as "module.", taken from the start of each key that has it. "_orig_mod." is taken from
/// anywhere, since any part of a network may be compiled.
TensorDict without_prefix(const TensorDict& state, std::string_view prefix);

/// The base of a network's parts. A module is a plain value, with an `operator()` of any signature and a `members`
/// that names its parameters, buffers and children:
///
///     struct Critic : nn::Module {
///       nn::Linear hidden{3, 64}, out{64, 1};
///       void members(nn::Members& member) override { member("hidden", hidden), member("out", out); }
///       Tensor operator()(const Tensor& x) const { return out(relu(hidden(x))); }
///     };
///
/// Copies share parameters, buffers and the training flag; `clone` makes an independent one. A module that `members`
/// does not name, such as one captured in a lambda, is invisible to all the methods here.
class Module {
 public:
  Module();
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;
  virtual ~Module();

  virtual void members(Members& /*member*/) {}
  /// The module's own line in a printed summary. By default, the name of its type.
  virtual std::string describe() const;

  /// Each once, however often it is tied.
  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  /// These have PyTorch's dotted names, such as "0.weight".
  TensorDict named_parameters() const;
  /// Parameters and buffers under all their names, detached but sharing memory: a soft update of a target network is
  /// `target.state_dict().lerp_(online.state_dict(), tau)`.
  TensorDict state_dict() const;
  /// Copies values in, converting and moving them as needed. If it throws, nothing has changed. Even without `strict`,
  /// it refuses keys that would match but for a prefix, and different values for a tied tensor.
  IncompatibleKeys load_state_dict(const TensorDict& state, LoadStateOptions options = {}) const;

  /// Moves the parameters and buffers in place, so that copies of the module, and optimizers, follow.
  void to(Device device) const;
  /// Likewise converts the floating-point ones.
  void to(DType dtype) const;

  /// `requires_grad_(false)` freezes all parameters.
  void requires_grad_(bool requires_grad = true) const;
  void zero_grad() const;

  /// Sets the flag here and in all children. A new module is training.
  void train(bool is_training = true) const;
  void eval() const { train(false); }
  bool is_training() const;

 private:
  friend detail::ModuleAccess;
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

/// The tensors that `loss` would give a gradient to, but that `module` does not name. A parameter among them is never
/// trained, saved or moved.
std::vector<Tensor> unnamed_leaves(const Module& module, const Tensor& loss);

/// The tree of children, which parameters are tied, and their number.
std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace sheaf::nn

namespace sheaf::detail {
/// Gives a copy of a module tensors and flags of its own.
void make_independent(nn::Module& copy, const nn::Module& original);
}  // namespace sheaf::detail

namespace sheaf::nn {

/// A copy that shares nothing with `module`. Parameters that are tied within it stay tied.
template <std::derived_from<Module> M>
M clone(const M& module) {
  M copy = module;
  detail::make_independent(copy, module);
  return copy;
}

}  // namespace sheaf::nn
