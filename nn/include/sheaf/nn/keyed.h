#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "sheaf/nn/any_module.h"

namespace sheaf {

namespace detail {

/// One argument of a keyed call. A positional one has no name.
struct Argument {
  // Constructors, since an aggregate would be cleared whole, which costs as much as a small op.
  explicit Argument(Value positional) : value(std::move(positional)) {}
  Argument(const std::string& keyword, Value named) : name(keyword), value(std::move(named)) {}
  Argument(const std::string& keyword, const Shape& shape) : name(keyword), batch_size(shape) {}

  std::optional<std::string> name;
  Value value;
  std::optional<Shape> batch_size;
};

class ArgumentName {
 public:
  explicit ArgumentName(std::string name) : name_(std::move(name)) {}

  // NOLINTBEGIN(misc-unconventional-assign-operator): these spell Python's `name=value`.
  Argument operator=(Value value) const { return {name_, std::move(value)}; }
  template <std::same_as<Shape> S>
  Argument operator=(const S& batch_size) const {
    return {name_, batch_size};
  }
  // NOLINTEND(misc-unconventional-assign-operator)

 private:
  std::string name_;
};

template <class T>
concept KeyedArgument = std::same_as<std::remove_cvref_t<T>, Argument> || std::convertible_to<T, Value>;

template <class... Args>
concept LoneTensorDict = sizeof...(Args) == 1 && (std::same_as<std::remove_cvref_t<Args>, TensorDict> && ...);

}  // namespace detail

/// Names an argument of a keyed call: `policy(arg("obs") = x)`. The key "next/obs" may also be named "next_obs", and
/// `arg("batch_size") = Shape{n}` gives the TensorDict a batch size.
inline detail::ArgumentName arg(std::string name) { return detail::ArgumentName(std::move(name)); }

namespace nn {

/// A module that reads and writes a TensorDict, and can be called with plain arguments as well. Its keys are asked
/// for at every call, so they may change at run time.
class KeyedModule : public Module {
 public:
  virtual Keys in_keys() const = 0;
  virtual Keys out_keys() const = 0;
  virtual void forward(TensorDict& td) const = 0;

  /// Writes into `td`.
  TensorDict& operator()(TensorDict& td) const {
    forward(td);
    return td;
  }
  TensorDict operator()(TensorDict&& td) const {
    forward(td);
    return std::move(td);
  }
  void operator()(const TensorDict&) const = delete;

  /// Takes one argument per in key, by position or by `arg`, and returns the out keys' values: a Tuple, or a single
  /// one bare. The batch size is empty unless it is given, since guessing it would take features for a batch.
  template <detail::KeyedArgument... Args>
  requires(!detail::LoneTensorDict<Args...>) Value operator()(Args&&... arguments) const {
    std::array<detail::Argument, sizeof...(Args)> all = {as_argument(std::forward<Args>(arguments))...};
    return bind_and_run(all);
  }

  /// The same with positional Values. A lone TensorDict is filled and returned.
  Value call(std::span<const Value> arguments) const;

 private:
  friend class OnnxModule;
  friend class TensorDictModule;

  static detail::Argument as_argument(detail::Argument named) { return named; }
  static detail::Argument as_argument(Value positional) { return detail::Argument(std::move(positional)); }

  virtual Value bind_and_run(std::span<detail::Argument> arguments) const;
  Value results_in(const TensorDict& td) const;
};

/// A list of keys, or a function that gives one and is asked at every call.
class KeySource {
 public:
  KeySource(Keys keys = {}) : ask_([keys = std::move(keys)] { return keys; }) {}
  KeySource(std::initializer_list<Key> keys) : KeySource(Keys(keys)) {}
  template <class F>
  requires(!std::same_as<F, KeySource> && std::is_invocable_r_v<Keys, F&>) KeySource(F ask) : ask_(std::move(ask)) {}

  Keys operator()() const { return ask_(); }

 private:
  std::function<Keys()> ask_;
};

struct DispatchOptions {
  /// The keys that the arguments go to, and those that the results come from.
  KeySource source = {}, dest = {};
};

/// What `dispatch` returns.
template <class F>
class Dispatch : public KeyedModule {
 public:
  Dispatch(F body, DispatchOptions keys) : body_(std::move(body)), keys_(std::move(keys)) {}

  Keys in_keys() const override { return keys_.source(); }
  Keys out_keys() const override { return keys_.dest(); }
  void forward(TensorDict& td) const override {
    // A body may also return a new TensorDict, as it may in Python.
    if constexpr (std::same_as<decltype(body_.get()(td)), TensorDict>)
      td.update(body_.get()(td));
    else
      body_.get()(td);
  }
  void members([[maybe_unused]] Members& member) override {
    if constexpr (detail::HoldsModule<F>) member("", body_.get(member));
  }
  std::string describe() const override { return "Dispatch"; }

 private:
  detail::Held<F> body_;
  DispatchOptions keys_;
};

/// Makes any callable over a `TensorDict&` into a KeyedModule, which also takes positional and named arguments.
template <std::invocable<TensorDict&> F>
Dispatch<F> dispatch(F body, DispatchOptions keys) {
  return {std::move(body), std::move(keys)};
}

}  // namespace nn
}  // namespace sheaf
