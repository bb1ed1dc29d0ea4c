#pragma once

// The inside of Values and their containers, for sheaf's own walks.

#include <algorithm>
#include <functional>

#include "sheaf/value.h"

namespace sheaf::detail {

/// Lets a container build an element from a function's result, with no move.
template <class Make>
struct InPlace {
  operator std::invoke_result_t<Make>() const { return make(); }
  Make make;
};
template <class Make>
InPlace(Make) -> InPlace<Make>;

/// Names are short, so this beats a call to memcmp.
inline bool is_same_name(std::string_view a, std::string_view b) {
  return a.size() == b.size() && std::mismatch(a.begin(), a.end(), b.begin()).first == a.end();
}

struct ValueAccess {
  /// 0 for anything but a container. It does not shrink when an element goes.
  static int depth(const Value& value);
  /// The depth of a container that has `element` in it, if that is allowed.
  static int depth_around(const Value& element);
  static int& depth(Dict& dict) { return dict.depth_; }

  static bool is_per_row(const Value& value) { return value.is_per_row_; }
  static Value per_row(List values) {
    Value value(std::move(values));
    value.is_per_row_ = true;
    return value;
  }

  template <class T>
  static T* get_if(Value& value) {
    return std::get_if<T>(&value.held_);
  }
  static Value* find(Dict& dict, std::string_view key) { return const_cast<Value*>(dict.find(key)); }

  static Dict& entries(TensorDict& td) { return td.entries_; }
  static const Dict& entries(const TensorDict& td) { return td.entries_; }
  static const Shape& batch_size(const TensorDict& td) { return td.batch_size_; }
  /// The caller vouches that the entries fit.
  static TensorDict make(Dict entries, const Shape& batch_size) {
    TensorDict td;
    td.entries_ = std::move(entries);
    td.batch_size_ = batch_size;
    return td;
  }

  /// The keys of `dict`, each with `function(item)`. It needs no look-ups.
  template <class Function>
  static Dict transform(const Dict& dict, Function&& function) {
    Dict result;
    result.items_.reserve(dict.size());
    for (const Item& item : dict) {
      result.items_.emplace_back(InPlace{[&] { return Item{item.key, function(item)}; }});
      result.depth_ = std::max(result.depth_, depth_around(result.items_.back().value));
    }
    result.positions_ = dict.positions_;
    return result;
  }
};

inline bool is_number(const Value& value) { return value.is<std::int64_t>() || value.is<double>() || value.is<bool>(); }

/// Null unless `value` is a List or a Tuple.
inline const Sequence* sequence_of(const Value& value) {
  if (const auto* list = value.get_if<List>()) return list;
  return value.get_if<Tuple>();
}

/// Null unless `value` is a Dict or a TensorDict.
inline const Dict* items_of(const Value& value) {
  const auto* td = value.get_if<TensorDict>();
  return td != nullptr ? &ValueAccess::entries(*td) : value.get_if<Dict>();
}

/// The kind of sequence that `model` is, with other elements.
inline Value sequence_like(const Value& model, std::vector<Value> elements) {
  if (model.is<Tuple>()) return Tuple(std::move(elements));
  return ValueAccess::is_per_row(model) ? ValueAccess::per_row(List(std::move(elements))) : List(std::move(elements));
}

/// The same structure with `function` of every tensor in it, however deep.
Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& function);
TensorDict map_tensors(const TensorDict& td, const std::function<Tensor(const Tensor&)>& function);
void for_each_tensor(const Value& value, const std::function<void(const Tensor&)>& function);
void for_each_tensor(const TensorDict& td, const std::function<void(const Tensor&)>& function);

/// For `identity`, tensors must be one and the same. For `form`, they need one type and shape, and keys one order.
enum class Likeness : bool { identity, form };

/// As `==`, but the types must match too, and NaN equals NaN. It never waits for a device.
bool are_alike(const Value& a, const Value& b, Likeness likeness);
bool are_alike(const TensorDict& a, const TensorDict& b, Likeness likeness);
inline bool is_identical(const Value& a, const Value& b) { return are_alike(a, b, Likeness::identity); }

/// The way from the root of a walk to where it is, kept on the stack and spelled out only for a message.
struct Trail {
  Trail operator/(std::string_view child) const { return {this, child}; }
  std::string path() const {
    return parent == nullptr || parent->parent == nullptr ? std::string(name)
                                                          : parent->path() + "/" + std::string(name);
  }

  const Trail* parent = nullptr;
  std::string_view name = {};
};

}  // namespace sheaf::detail
