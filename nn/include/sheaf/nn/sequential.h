#pragma once

#include <vector>

#include "sheaf/nn/any_module.h"

namespace sheaf::nn {

/// Calls modules or functions one after another. A result that is a tuple spreads over the next one's arguments.
class Sequential : public Module, public detail::CallableWithValues<Sequential> {
 public:
  Sequential() = default;
  /// `Sequential{Linear(3, 64), ReLU(), Linear(64, 2)}`. A lone Sequential is copied, not nested.
  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !std::derived_from<First, Sequential>) explicit(sizeof...(Rest) == 0)
      Sequential(First first, Rest... rest) {
    push_back(std::move(first));
    (push_back(std::move(rest)), ...);
  }

  void push_back(AnyModule step) { steps_.push_back(std::move(step)); }
  std::size_t size() const { return steps_.size(); }
  /// A step; negative positions count from the end.
  const AnyModule& operator[](std::int64_t position) const;
  /// The same, as the module that it is: `network.at<Linear>(0).weight`.
  template <std::derived_from<Module> M>
  const M& at(std::int64_t position) const {
    const M* module = (*this)[position].template get_if<M>();
    if (module == nullptr) refuse_type(position);
    return *module;
  }

  Value call(std::span<const Value> arguments) const;
  void members(Members& member) override { member("", steps_); }

 private:
  [[noreturn]] void refuse_type(std::int64_t position) const;

  std::vector<AnyModule> steps_;
};

}  // namespace sheaf::nn
