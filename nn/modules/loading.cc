// Loading a module's state, and saying why keys do not match.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/nn/module.h"

namespace sheaf::nn {

using namespace detail;

namespace {

/// What torch.compile and PyTorch's parallel wrappers add to a name.
constexpr std::string_view compiled = "_orig_mod.", wrapped = "module.";

/// `path` without `part`, wherever that is at its start or follows a dot.
std::string without_part(std::string_view path, std::string_view part) {
  std::string rest;
  while (!path.empty()) {
    const std::string_view next = path.substr(0, std::min(path.find('.'), path.size() - 1) + 1);
    if (next != part) rest += next;
    path.remove_prefix(next.size());
  }
  return rest;
}

std::string plain_form(std::string path) {
  std::ranges::replace(path, '/', '.');
  return without_part(without_part(path, compiled), wrapped);
}

/// One of `longer` that ends with one of `shorter`, after a dot or a slash: that much of it, or nothing.
std::string prefix_between(const Keys& longer, const Keys& shorter) {
  std::unordered_set<std::string_view> wanted;
  for (const Key& key : shorter) wanted.insert(key.path());
  for (const Key& key : longer) {
    const std::string_view path = key.path();
    // No real prefix is longer, and a file's key may be very long.
    for (std::size_t end = 1; end < std::min<std::size_t>(path.size(), 1024); ++end) {
      if ((path[end - 1] == '.' || path[end - 1] == '/') && wanted.contains(path.substr(end)))
        return std::string(path.substr(0, end));
    }
  }
  return {};
}

std::string advice_to_drop(std::string_view prefix) {
  return fmt::format(R"(the state's keys have the prefix "{0}"; drop it with nn::without_prefix(state, "{0}"))",
                     prefix);
}

/// Advice for an error, if the keys would match but for a prefix. Where some do match, the rest may be meant to differ,
/// so only a wrapper's prefix counts, on a tensor that would fit.
std::string advice_on(const IncompatibleKeys& keys, const TensorDict& own, const TensorDict& state, bool matches_none) {
  std::unordered_map<std::string, const Key*> missing;
  for (const Key& key : keys.missing_keys) missing.emplace(plain_form(key.path()), &key);
  for (const Key& key : keys.unexpected_keys) {
    const auto twin = missing.find(plain_form(key.path()));
    if (twin == missing.end()) continue;
    const Value given = state.get(key);
    if (!matches_none && !(given.is<Tensor>() && given.as<Tensor>().shape() == own[*twin->second].shape())) continue;
    const std::string &path = key.path(), &wanted = twin->second->path();
    if (const auto prefix = prefix_between({key}, {wanted}); !prefix.empty()) return advice_to_drop(prefix);
    if (without_part(path, compiled) == wanted) return advice_to_drop(compiled);
    return fmt::format(
        R"("{}" is "{}" but for prefixes or slashes; mend it with nn::without_prefix, flatten_keys or rename_key_)",
        path, wanted);
  }
  if (!matches_none) return {};
  if (const auto prefix = prefix_between(keys.unexpected_keys, keys.missing_keys); !prefix.empty())
    return advice_to_drop(prefix);
  const auto lacked = prefix_between(keys.missing_keys, keys.unexpected_keys);
  return lacked.empty() ? ""
                        : fmt::format(R"(the state's keys lack the prefix "{}"; load it into that member)", lacked);
}

}  // namespace

TensorDict without_prefix(const TensorDict& state, std::string_view prefix) {
  TensorDict result({}, state.batch_size());
  for (Item& item : state.items(all_leaves)) {
    const std::string path = prefix == compiled ? without_part(item.key, prefix)
                                                : item.key.substr(item.key.starts_with(prefix) ? prefix.size() : 0);
    if (find_entry(result, path) != nullptr) fail(R"(without_prefix: two keys would become "{}")", path);
    insert_entry("without_prefix", result, path, std::move(item.value));
  }
  return result;
}

IncompatibleKeys Module::load_state_dict(const TensorDict& state, LoadStateOptions options) const {
  const TensorDict own = state_dict();
  TensorDict shared;
  IncompatibleKeys keys;
  for (const Key& key : own.keys(all_leaves)) {
    if (!state.contains(key)) {
      keys.missing_keys.push_back(key);
    } else if (state[key].shape() != own[key].shape()) {
      fail(R"(load_state_dict: "{}" has shape {} in the module but {} in the state)", key.path(), own[key].shape(),
           state[key].shape());
    } else {
      shared.set(key, state[key]);
    }
  }
  for (const Key& key : state.keys(all_leaves)) {
    if (!own.contains(key)) keys.unexpected_keys.push_back(key);
  }
  const std::string advice = advice_on(keys, own, state, shared.empty());
  if (!advice.empty() || (options.strict && !(keys.missing_keys.empty() && keys.unexpected_keys.empty()))) {
    fail("load_state_dict: missing keys: {}; extra keys: {}; {}", quoted_list(keys.missing_keys),
         quoted_list(keys.unexpected_keys), advice.empty() ? "pass {.strict = false} to load the rest" : advice);
  }
  const NoGrad no_grad;
  copy_leaves("load_state_dict", own, shared);
  return keys;
}

}  // namespace sheaf::nn
