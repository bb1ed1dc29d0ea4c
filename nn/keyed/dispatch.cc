#include <algorithm>

#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "sheaf/nn/keyed.h"

namespace sheaf::nn {

using namespace detail;

namespace {

/// Matches arguments to keys as Python would. A key that is listed twice takes one argument.
class Binder {
 public:
  explicit Binder(Keys keys) : keys_(std::move(keys)) {
    for (auto key = keys_.begin(); key != keys_.end(); ++key) {
      const auto is_repeat = [&](const Key& later) { return is_same_name(later.path(), key->path()); };
      keys_.erase(std::remove_if(key + 1, keys_.end(), is_repeat), keys_.end());
    }
    values_.resize(keys_.size());
  }

  TensorDict bind(std::span<Argument> arguments) {
    std::optional<Shape> batch_size;
    bool has_named = false;
    for (Argument& argument : arguments) {
      const auto position = static_cast<std::size_t>(&argument - arguments.data());
      if (argument.batch_size) {
        if (argument.name != "batch_size")
          refuse(fmt::format(R"("{}" is a Shape, which only "batch_size" can be)", argument.name.value_or("")));
        if (batch_size) refuse(R"("batch_size" is given twice)");
        batch_size = argument.batch_size;
      } else if (argument.name) {
        give(position_of(*argument.name), argument.value);
      } else {
        if (has_named) refuse("a positional argument follows a named one");
        if (position >= keys_.size())
          refuse(fmt::format("there are {} arguments but only {} keys", arguments.size(), keys_.size()));
        give(position, argument.value);
      }
      has_named = has_named || argument.name;
    }

    TensorDict td({}, batch_size.value_or(Shape()));
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      if (values_[i] == nullptr) refuse(fmt::format(R"(the argument "{}" is missing)", keys_[i].path()));
      td.set(keys_[i], std::move(*values_[i]));
    }
    return td;
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    fail("dispatch: {}; the keys are {}", reason, quoted_list(keys_));
  }

  void give(std::size_t position, Value& value) {
    if (values_[position] != nullptr)
      refuse(fmt::format(R"(the argument "{}" is given twice)", keys_[position].path()));
    values_[position] = &value;
  }

  /// A key that is spelled exactly so wins over one with "/" in place of "_".
  std::size_t position_of(const std::string& name) const {
    auto found = std::find(keys_.begin(), keys_.end(), Key(name));
    if (found == keys_.end()) {
      const auto is_alias = [&](const Key& key) {
        return std::equal(name.begin(), name.end(), key.path().begin(), key.path().end(),
                          [](char given, char own) { return given == (own == '/' ? '_' : own); });
      };
      found = std::find_if(keys_.begin(), keys_.end(), is_alias);
      if (found == keys_.end())
        refuse(fmt::format(R"(there is no argument "{}"{})", name, suggestion(name, paths_of(keys_))));
      if (std::any_of(found + 1, keys_.end(), is_alias))
        refuse(fmt::format(R"("{}" could be several keys, so write it with "/")", name));
    }
    return static_cast<std::size_t>(found - keys_.begin());
  }

  Keys keys_;
  PoolVector<Value*> values_;
};

}  // namespace

Value KeyedModule::bind_and_run(std::span<Argument> arguments) const {
  TensorDict td = Binder(in_keys()).bind(arguments);
  forward(td);
  return results_in(td);
}

Value KeyedModule::results_in(const TensorDict& td) const {
  const Keys keys = out_keys();
  const auto result = [&](const Key& key) -> const Value& {
    if (const Value* value = find_entry(td, key.path())) return *value;
    fail(R"(dispatch: the out key "{}" was not written; set it, to none if it has no value)", key.path());
  };
  if (keys.size() == 1) return result(keys[0]);
  Tuple results;
  results.reserve(keys.size());
  for (const Key& key : keys) results.push_back(result(key));
  return results;
}

Value KeyedModule::call(std::span<const Value> arguments) const {
  if (arguments.size() == 1 && arguments[0].is<TensorDict>()) return (*this)(arguments[0].as<TensorDict>());
  PoolVector<Argument> positional;
  positional.reserve(arguments.size());
  for (const Value& argument : arguments) positional.emplace_back(argument);
  return bind_and_run(positional);
}

}  // namespace sheaf::nn
