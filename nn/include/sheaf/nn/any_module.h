#pragma once

#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "sheaf/nn/module.h"

namespace sheaf::detail {

using Arguments = std::span<const Value>;

[[noreturn]] void refuse_argument_count(Arguments arguments);
[[noreturn]] void refuse_clone_of_reference();

template <class Result, class... Parameters>
std::tuple<std::remove_cvref_t<Parameters>...> parameters_of(const std::function<Result(Parameters...)>&);

/// The parameters of a callable with one signature. One that is generic or overloaded gets up to four tensors.
template <class F>
auto parameter_types() {
  if constexpr (requires(F f) { std::function(f); }) {
    return std::type_identity<decltype(parameters_of(std::function(std::declval<F>())))>();
  } else {
    return std::type_identity<std::tuple<Tensor, Tensor, Tensor, Tensor>>();
  }
}

template <class F, class Parameters, std::size_t... I>
constexpr bool takes_some_prefix() {
  if constexpr (std::is_invocable_v<F&, std::tuple_element_t<I, Parameters>...>) {
    return true;
  } else if constexpr (sizeof...(I) < std::tuple_size_v<Parameters>) {
    return takes_some_prefix<F, Parameters, I..., sizeof...(I)>();
  } else {
    return false;
  }
}

/// Converts the arguments and calls `f`, with as many parameters as there are arguments, so that defaults apply.
template <class Parameters, std::size_t... I, class F>
Value call_with_prefix(F& f, Arguments arguments) {
  if constexpr (std::is_invocable_v<F&, std::tuple_element_t<I, Parameters>...>) {
    if (arguments.size() == sizeof...(I)) {
      if constexpr (std::is_void_v<std::invoke_result_t<F&, std::tuple_element_t<I, Parameters>...>>) {
        return f(arguments[I].template as<std::tuple_element_t<I, Parameters>>()...), Value();
      } else {
        return f(arguments[I].template as<std::tuple_element_t<I, Parameters>>()...);
      }
    }
  }
  if constexpr (sizeof...(I) < std::tuple_size_v<Parameters>) {
    return call_with_prefix<Parameters, I..., sizeof...(I)>(f, arguments);
  } else {
    refuse_argument_count(arguments);
  }
}

/// Calls any callable with Values. One that takes any number of them has a method `call(std::span<const Value>)`.
template <class F>
Value call_with_values(F& f, Arguments arguments) {
  if constexpr (requires { f.call(arguments); }) {
    return f.call(arguments);
  } else {
    using Parameters = typename decltype(parameter_types<std::remove_const_t<F>>())::type;
    static_assert(takes_some_prefix<F, Parameters>(),
                  "a module needs a const operator() that takes its arguments by value or by const reference, and a "
                  "lambda must not be mutable");
    return call_with_prefix<Parameters>(f, arguments);
  }
}

/// Gives a class with a `call` an `operator()` that takes whatever converts to Values.
template <class Self>
struct CallableWithValues {
  template <class... Args>
  requires(std::convertible_to<Args, Value>&&...) Value operator()(Args&&... arguments) const {
    const Value values[] = {Value(std::forward<Args>(arguments))..., Value()};
    return static_cast<const Self&>(*this).call({values, sizeof...(Args)});
  }
};

/// A callable that is held by value, or by `std::ref`.
template <class F>
class Held {
 public:
  explicit Held(F f) : f_(std::move(f)) {}
  const F& get() const { return f_; }
  F& get(const nn::Members& /*member*/) { return f_; }

 private:
  F f_;
};

template <class F>
class Held<std::reference_wrapper<F>> {
 public:
  explicit Held(std::reference_wrapper<F> f) : f_(&f.get()) {}
  F& get() const { return *f_; }

  std::remove_const_t<F>& get(const nn::Members& member) {
    if (member.is_cloning()) {
      if constexpr (std::is_copy_constructible_v<F>) {
        if (typeid(*f_) != typeid(F)) refuse_clone_of_reference();
        own_ = std::make_shared<std::remove_const_t<F>>(*f_);
        f_ = own_.get();
      } else {
        refuse_clone_of_reference();
      }
    }
    return const_cast<std::remove_const_t<F>&>(*f_);
  }

 private:
  F* f_;
  /// In a clone, the copy that `f_` points to.
  std::shared_ptr<F> own_;
};

template <class F>
concept HoldsModule = std::derived_from<std::remove_cvref_t<std::unwrap_reference_t<F>>, nn::Module>;

}  // namespace sheaf::detail

namespace sheaf::nn {

/// Any module, function or lambda behind one type, called with Values. It holds a copy, or with `std::ref` the object
/// itself.
class AnyModule : public Module, public detail::CallableWithValues<AnyModule> {
 public:
  template <class F>
  requires(!std::same_as<F, AnyModule>) AnyModule(F callable)
      : model_(std::make_unique<Model<F>>(std::move(callable))) {}
  /// Moving copies too, as it does for Module, so that none is ever empty.
  AnyModule(const AnyModule& other) : Module(other), model_(other.model_->copy()) {}

  AnyModule& operator=(AnyModule other) noexcept {
    Module::operator=(other);
    model_ = std::move(other.model_);
    return *this;
  }
  ~AnyModule() override = default;

  Value call(std::span<const Value> arguments) const { return model_->call(arguments); }
  /// The module inside; null if that is a plain function, or not an `M`.
  template <std::derived_from<Module> M = Module>
  const M* get_if() const {
    return dynamic_cast<const M*>(model_->module());
  }

  void members(Members& member) override { model_->members(member); }
  std::string describe() const override { return get_if() != nullptr ? get_if()->describe() : "function"; }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual std::unique_ptr<Concept> copy() const = 0;
    virtual Value call(detail::Arguments arguments) const = 0;
    virtual const Module* module() const = 0;
    virtual void members(Members& member) = 0;
  };

  template <class F>
  struct Model final : Concept {
    explicit Model(F f) : held(std::move(f)) {}
    std::unique_ptr<Concept> copy() const override { return std::make_unique<Model>(*this); }
    Value call(detail::Arguments arguments) const override { return detail::call_with_values(held.get(), arguments); }
    const Module* module() const override {
      if constexpr (detail::HoldsModule<F>) return &held.get();
      return nullptr;
    }
    void members([[maybe_unused]] Members& member) override {
      if constexpr (detail::HoldsModule<F>) member("", held.get(member));
    }

    detail::Held<F> held;
  };

  std::unique_ptr<Concept> model_;
};

}  // namespace sheaf::nn
