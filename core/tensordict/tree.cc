// Reading and changing the tree.

#include "core/tensordict/tree.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/axes.h"
#include "core/base/suggest.h"
#include "core/tensor/impl.h"

namespace sheaf {

using namespace detail;

namespace {

/// Paths are short, so this beats the call to memchr that `find` makes.
std::size_t first_slash(std::string_view path) {
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (path[i] == '/') return i;
  }
  return std::string_view::npos;
}

TensorDict with_batch_size(const char* op, const TensorDict& td, const Shape& batch_size, const Trail& trail);

/// Checks that `value` suits a TensorDict with this batch size, and turns a Dict into a child.
void fit(const char* op, Value& value, const Shape& batch_size, const Trail& trail) {
  if (const auto* tensor = value.get_if<Tensor>()) {
    if (starts_with(impl(*tensor).shape, batch_size)) return;
    fail(R"({}: "{}" has shape {}, which does not start with the batch size {})", op, trail.path(), tensor->shape(),
         batch_size);
  } else if (const auto* child = value.get_if<TensorDict>()) {
    if (starts_with(child->batch_size(), batch_size)) return;
    if (!starts_with(batch_size, child->batch_size())) {
      fail(R"({}: "{}" has batch size {}, which does not start with {})", op, trail.path(), child->batch_size(),
           batch_size);
    }
    value = with_batch_size(op, *child, batch_size, trail);
  } else if (const auto* dict = value.get_if<Dict>()) {
    TensorDict converted({}, batch_size);
    for (const Item& item : *dict) at_key(trail, [&] { insert_entry(op, converted, item.key, item.value); });
    value = std::move(converted);
  } else if (ValueAccess::is_per_row(value) && std::cmp_not_equal(value.size(), batch_size.numel())) {
    fail(R"({}: "{}" has {} values for the {} rows of batch size {})", op, trail.path(), value.size(),
         batch_size.numel(), batch_size);
  }
}

TensorDict with_batch_size(const char* op, const TensorDict& td, const Shape& batch_size, const Trail& trail) {
  batch_size.numel();  // Refuses negative sizes.
  Dict entries = ValueAccess::transform(entries_of(td), [&](const Item& item) {
    Value value = item.value;
    if (!value.is<Dict>()) fit(op, value, batch_size, trail / item.key);
    return value;
  });
  return ValueAccess::make(std::move(entries), batch_size);
}

void check_depth(const char* op, std::string_view path, const Value& value) {
  if (std::count(path.begin(), path.end(), '/') + ValueAccess::depth(value) >= max_depth)
    fail(R"({}: "{}" would nest more than {} deep)", op, path.substr(0, 200), max_depth);
}

/// Nothing changes until the value has passed its checks, at the end of the path.
void insert_at(const char* op, TensorDict& td, std::string_view path, Value&& value, const Trail& trail) {
  Dict& entries = ValueAccess::entries(td);
  const std::size_t slash = first_slash(path);
  const std::string_view name = path.substr(0, slash);
  if (slash == std::string_view::npos) {
    fit(op, value, ValueAccess::batch_size(td), trail / name);
    return entries.set(name, std::move(value));
  }
  Value* old = ValueAccess::find(entries, name);
  if (old == nullptr) {
    TensorDict child({}, td.batch_size());
    insert_at(op, child, path.substr(slash + 1), std::move(value), trail / name);
    return entries.set(name, std::move(child));
  }
  auto* child = ValueAccess::get_if<TensorDict>(*old);
  if (child == nullptr) {
    fail(R"({}: "{}" cannot go under "{}", which is {})", op, (trail / path).path(), (trail / name).path(),
         old->type_name());
  }
  insert_at(op, *child, path.substr(slash + 1), std::move(value), trail / name);
  ValueAccess::depth(entries) = std::max(ValueAccess::depth(entries), ValueAccess::depth_around(*old));
}

/// The node that holds, or would hold, the last name of `path`. Leaves that name in `path`. Null if there is none.
SHEAF_INLINE const TensorDict* find_owner(const TensorDict& td, std::string_view& path) {
  const TensorDict* owner = &td;
  for (std::size_t slash = 0; owner != nullptr && (slash = first_slash(path)) != std::string_view::npos;) {
    const Value* next = entries_of(*owner).find(path.substr(0, slash));
    owner = next != nullptr ? next->get_if<TensorDict>() : nullptr;
    path.remove_prefix(slash + 1);
  }
  return owner;
}

/// The usual `set`, of one tensor in place of another, needs few of the checks. False if this is not one.
bool replace_tensor(TensorDict& td, std::string_view path, Value& value) {
  const TensorDict* owner = value.is<Tensor>() ? find_owner(td, path) : nullptr;
  const Value* old = owner != nullptr ? entries_of(*owner).find(path) : nullptr;
  if (old == nullptr || !old->is<Tensor>() ||
      !starts_with(impl(*value.get_if<Tensor>()).shape, ValueAccess::batch_size(*owner)))
    return false;
  *const_cast<Value*>(old) = std::move(value);
  return true;
}

bool erase_entry(TensorDict& td, std::string_view path) {
  const TensorDict* owner = find_owner(td, path);
  return owner != nullptr && ValueAccess::entries(*const_cast<TensorDict*>(owner)).erase(path);
}

void collect(const TensorDict& td, const std::string& prefix, KeyOptions options, std::vector<Item>& items) {
  for (const auto& [name, value] : entries_of(td)) {
    const auto* child = value.get_if<TensorDict>();
    if (child == nullptr || !options.leaves_only) items.push_back({prefix + name, value});
    if (child != nullptr && options.include_nested) collect(*child, prefix + name + "/", options, items);
  }
}

/// Lists what `update` is to set, by path. Each has passed its checks.
void plan_update(const TensorDict& td, const TensorDict& other, const Trail& trail, std::vector<Item>& changes) {
  for (const auto& [name, value] : entries_of(other)) {
    const Value* old = entries_of(td).find(name);
    if (old != nullptr && old->is<TensorDict>() && value.is<TensorDict>()) {
      plan_update(*old->get_if<TensorDict>(), *value.get_if<TensorDict>(), trail / name, changes);
    } else {
      changes.push_back({(trail / name).path(), value});
      fit("update", changes.back().value, ValueAccess::batch_size(td), trail / name);
      check_depth("update", changes.back().key, changes.back().value);
    }
  }
}

TensorDict without(const TensorDict& td, const std::string& prefix, const std::unordered_set<std::string_view>& paths) {
  Dict kept;
  for (const auto& [name, value] : entries_of(td)) {
    const std::string path = prefix + name;
    const auto* child = value.get_if<TensorDict>();
    if (!paths.contains(path)) kept.set(name, child != nullptr ? without(*child, path + "/", paths) : value);
  }
  return ValueAccess::make(std::move(kept), td.batch_size());
}

/// Copies one entry into `to`, and makes the children on its way with the batch sizes that they have in `from`.
void copy_entry(const TensorDict& from, std::string_view path, TensorDict& to) {
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/', slash + 1)) {
    const std::string_view parent = path.substr(0, slash);
    if (find_entry(to, parent) != nullptr) continue;
    insert_entry("select", to, parent, TensorDict({}, find_entry(from, parent)->get_if<TensorDict>()->batch_size()));
  }
  insert_entry("select", to, path, *find_entry(from, path));
}

std::string replaced(std::string text, std::string_view old, std::string_view replacement) {
  for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + replacement.size())) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

/// Moves each leaf to its path with `old` replaced.
TensorDict respelled(const char* op, const TensorDict& td, std::string_view old, std::string_view replacement) {
  TensorDict result({}, td.batch_size());
  Dict sources;
  for (Item& item : td.items({.include_nested = true})) {
    const auto* child = item.value.get_if<TensorDict>();
    // A child goes through its entries, unless it has none, or has batch axes to keep.
    const bool keeps_axes = child != nullptr && replacement == "/" && child->batch_size() != td.batch_size();
    if (child != nullptr && !child->empty() && !keeps_axes) continue;
    const std::string path = replaced(item.key, old, replacement);
    if (result.contains(path)) {
      fail(R"({}: "{}" would become "{}", which clashes with "{}")", op, item.key, path,
           sources.contains(path) ? sources[path].as<std::string>() : path + "/...");
    }
    insert_entry(op, result, path, keeps_axes ? TensorDict({}, child->batch_size()) : std::move(item.value));
    sources.set(path, item.key);
  }
  return result;
}

[[noreturn, gnu::noinline]] void refuse_key(const char* op, const TensorDict& td, std::string_view path) {
  fail(R"({}: there is no key "{}"{}; the keys are {})", op, path,
       suggestion(path, paths_of(td.keys({.include_nested = true}))), quoted_list(td.keys(all_leaves)));
}

void check_separator(const char* op, std::string_view separator) {
  if (separator.empty() || separator.find('/') != std::string_view::npos) {
    fail(R"({}: the separator cannot be empty or hold "/", which always nests; got "{}")", op, separator);
  }
}

void check_key(const char* op, const std::string& path) {
  if (path.empty() || path.front() == '/' || path.back() == '/' ||
      std::adjacent_find(path.begin(), path.end(), [](char a, char b) { return a == '/' && b == '/'; }) != path.end()) {
    fail(R"({}: the key "{}" has an empty name in it)", op, path);
  }
}

}  // namespace

const Value* detail::find_entry(const TensorDict& td, std::string_view path) {
  const TensorDict* owner = find_owner(td, path);
  return owner != nullptr ? entries_of(*owner).find(path) : nullptr;
}

const Value& detail::entry_at(const char* op, const TensorDict& td, std::string_view path) {
  if (const Value* value = find_entry(td, path)) return *value;
  refuse_key(op, td, path);
}

void detail::insert_entry(const char* op, TensorDict& td, std::string_view path, Value value) {
  check_depth(op, path, value);
  insert_at(op, td, path, std::move(value), {});
}

void detail::check_entry(const char* op, const TensorDict& td, std::string_view path, const Value& value) {
  const TensorDict* owner = &td;
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/', slash + 1)) {
    const Value* parent = find_entry(td, path.substr(0, slash));
    if (parent == nullptr) break;
    owner = parent->get_if<TensorDict>();
    if (owner == nullptr)
      fail(R"({}: "{}" cannot go under "{}", which is {})", op, path, path.substr(0, slash), parent->type_name());
  }
  Value copy = value;
  fit(op, copy, ValueAccess::batch_size(*owner), Trail() / path);
}

List detail::rows_of(const TensorDict& owner, const Value& entry) {
  if (ValueAccess::is_per_row(entry)) return entry.as<List>();
  return List(std::vector<Value>(static_cast<std::size_t>(owner.numel()), entry));
}

Value detail::entry_for_rows(List values, const Shape& batch_size) {
  // A lone tensor or TensorDict stays in its List, or it would turn into another kind of entry.
  const bool is_plain = batch_size.empty() && values.size() == 1 && !values[0].is<Tensor>() &&
                        !values[0].is<TensorDict>() && !values[0].is<Dict>();
  return is_plain ? values[0] : ValueAccess::per_row(std::move(values));
}

void detail::require_same_keys(const char* op, const Trail& trail, const TensorDict& a, std::string_view a_name,
                               const TensorDict& b, std::string_view b_name) {
  const auto check = [&](const TensorDict& has, std::string_view has_name, const TensorDict& lacks,
                         std::string_view lacks_name) {
    for (const Item& item : entries_of(has)) {
      if (!entries_of(lacks).contains(item.key))
        fail(R"({}: "{}" is in {} but not in {})", op, (trail / item.key).path(), has_name, lacks_name);
    }
  };
  check(a, a_name, b, b_name);
  if (entries_of(a).size() != entries_of(b).size()) check(b, b_name, a, a_name);
}

TensorDict::TensorDict(std::initializer_list<Item> items, const Shape& batch_size) : batch_size_(batch_size) {
  batch_size.numel();  // Refuses negative sizes.
  for (const Item& item : items) {
    check_key("TensorDict", item.key);
    if (find_entry(*this, item.key) != nullptr) fail(R"(TensorDict: the key "{}" is given twice)", item.key);
    insert_entry("TensorDict", *this, item.key, item.value);
  }
}

void TensorDict::set_batch_size(const Shape& batch_size) & {
  *this = with_batch_size("set_batch_size", *this, batch_size, {});
}

Tensor TensorDict::operator[](const Key& key) const {
  const Value& value = entry_at("TensorDict", *this, key.path());
  if (const auto* tensor = value.get_if<Tensor>()) return *tensor;
  fail(R"(TensorDict: "{}" is {}, not a Tensor; read it with {})", key.path(), value.type_name(),
       value.is<TensorDict>() ? "child()" : "get() or rows()");
}

TensorDict TensorDict::child(const Key& key) const {
  const Value& value = entry_at("child", *this, key.path());
  if (!value.is<TensorDict>()) fail(R"(child: "{}" is {}, not a TensorDict)", key.path(), value.type_name());
  return value.as<TensorDict>();
}

Value TensorDict::get(const Key& key) const { return entry_at("get", *this, key.path()); }

Value TensorDict::get(const Key& key, Value fallback) const {
  const Value* value = find_entry(*this, key.path());
  if (value != nullptr) return *value;
  return fallback;
}

List TensorDict::rows(const Key& key) const {
  const Value& value = entry_at("rows", *this, key.path());
  if (value.is<Tensor>() || value.is<TensorDict>())
    fail(R"(rows: "{}" is {}; divide it with unbind())", key.path(), value.type_name());
  std::string_view name = key.path();
  return rows_of(*find_owner(*this, name), value);
}

bool TensorDict::contains(const Key& key) const { return find_entry(*this, key.path()) != nullptr; }

std::vector<Item> TensorDict::items(KeyOptions options) const {
  std::vector<Item> result;
  collect(*this, "", options, result);
  return result;
}

Keys TensorDict::keys(KeyOptions options) const {
  Keys result;
  for (Item& item : items(options)) result.emplace_back(std::move(item.key));
  return result;
}

TensorDict& TensorDict::set(const Key& key, Value value) & {
  if (replace_tensor(*this, key.path(), value)) return *this;
  check_key("set", key.path());
  insert_entry("set", *this, key.path(), std::move(value));
  return *this;
}

TensorDict& TensorDict::set_rows(const Key& key, List values) & {
  check_key("set_rows", key.path());
  insert_entry("set_rows", *this, key.path(), ValueAccess::per_row(std::move(values)));
  return *this;
}

TensorDict& TensorDict::update(const TensorDict& other) & {
  std::vector<Item> changes;
  plan_update(*this, other, {}, changes);
  for (Item& change : changes) insert_at("update", *this, change.key, std::move(change.value), {});
  return *this;
}

void TensorDict::erase(const Key& key) & {
  if (!erase_entry(*this, key.path())) entry_at("erase", *this, key.path());
}

Value TensorDict::pop(const Key& key) & {
  Value value = entry_at("pop", *this, key.path());
  erase(key);
  return value;
}

TensorDict& TensorDict::rename_key_(const Key& old_key, const Key& new_key) & {
  const Value value = entry_at("rename_key_", *this, old_key.path());
  if (old_key == new_key) return *this;
  check_key("rename_key_", new_key.path());
  check_depth("rename_key_", new_key.path(), value);
  // An entry that moves below its own name has to make way first. It fits there as it did before.
  const bool makes_way = new_key.path().starts_with(old_key.path() + "/");
  if (makes_way) erase(old_key);
  if (contains(new_key)) fail(R"(rename_key_: "{}" exists already; erase it first)", new_key.path());
  insert_entry("rename_key_", *this, new_key.path(), value);
  if (!makes_way) erase(old_key);
  return *this;
}

TensorDict TensorDict::select(const Keys& keys) const {
  TensorDict result({}, batch_size_);
  for (const Key& key : keys) {
    entry_at("select", *this, key.path());
    copy_entry(*this, key.path(), result);
  }
  return result;
}

TensorDict TensorDict::exclude(const Keys& keys) const {
  // Each erasure may move many entries, so for more than a few it is faster to build the tree anew.
  if (keys.size() <= 8) {
    TensorDict result = *this;
    for (const Key& key : keys) erase_entry(result, key.path());
    return result;
  }
  std::unordered_set<std::string_view> paths;
  for (const Key& key : keys) paths.insert(key.path());
  return without(*this, "", paths);
}

TensorDict TensorDict::flatten_keys(std::string_view separator) const {
  check_separator("flatten_keys", separator);
  return respelled("flatten_keys", *this, "/", separator);
}

TensorDict TensorDict::unflatten_keys(std::string_view separator) const {
  check_separator("unflatten_keys", separator);
  return respelled("unflatten_keys", *this, separator, "/");
}

}  // namespace sheaf
