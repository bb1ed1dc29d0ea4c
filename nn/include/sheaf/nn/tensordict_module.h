#pragma once

#include <vector>

#include "sheaf/nn/keyed.h"

namespace sheaf::nn {

/// Calls a module or function with the entries at `in_keys`, and writes its results to `out_keys`. A Tuple spreads
/// over the keys, a Dict or TensorDict gives them by name, and the key "_" drops a result.
class TensorDictModule : public KeyedModule {
 public:
  TensorDictModule(const AnyModule& module, Keys in_keys, Keys out_keys);

  const AnyModule& module() const { return module_; }
  /// A copy that writes only these of the out keys.
  [[nodiscard]] TensorDictModule select_out_keys(const Keys& keys) const;

  Keys in_keys() const override { return in_keys_; }
  Keys out_keys() const override;
  void forward(TensorDict& td) const override;
  void members(Members& member) override { member("module", module_); }
  std::string describe() const override;

 private:
  Value bind_and_run(std::span<detail::Argument> arguments) const override;
  void store(Value result, TensorDict& td) const;

  AnyModule module_;
  Keys in_keys_, out_keys_;
  /// No key is nested, dropped, or listed twice, so a TensorDict would only hand tensors on.
  bool has_plain_keys_;
};

/// Runs keyed modules in order on one TensorDict. It reads the keys that no earlier module writes, and writes all that
/// any does.
class TensorDictSequential : public KeyedModule {
 public:
  TensorDictSequential() = default;
  /// A lone TensorDictSequential is copied, not nested.
  template <detail::HoldsModule First, detail::HoldsModule... Rest>
  requires(sizeof...(Rest) > 0 || !std::derived_from<First, TensorDictSequential>) explicit(sizeof...(Rest) == 0)
      TensorDictSequential(First first, Rest... rest) {
    push_back(std::move(first));
    (push_back(std::move(rest)), ...);
  }

  /// Takes a KeyedModule, or a `std::ref` to one.
  void push_back(AnyModule step);
  std::size_t size() const { return steps_.size(); }
  /// Negative positions count from the end.
  const KeyedModule& operator[](std::int64_t position) const;

  /// A copy that leaves only these of the out keys in the TensorDict.
  [[nodiscard]] TensorDictSequential select_out_keys(const Keys& keys) const;

  struct Selection {
    /// The keys that will be at hand. By default, the chain's own in keys.
    std::optional<Keys> in_keys = {};
    /// The keys that are wanted. By default, all.
    std::optional<Keys> out_keys = {};
  };
  /// A chain of just the modules that can run from those in keys and are needed for those out keys.
  [[nodiscard]] TensorDictSequential select_subsequence(const Selection& selection) const;

  Keys in_keys() const override;
  Keys out_keys() const override;
  void forward(TensorDict& td) const override;
  void members(Members& member) override { member("module", steps_); }

 private:
  std::vector<AnyModule> steps_;
  std::optional<Keys> selected_;
};

}  // namespace sheaf::nn
