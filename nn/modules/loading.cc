// Loading a module's state, and saying why keys do not match.

#include <unordered_set>

#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/nn/module.h"

namespace sheaf::nn {

using namespace detail;

namespace {

constexpr KeyOptions every_leaf = {.include_nested = true, .leaves_only = true};

std::string stripped(std::string path, std::string_view prefix) {
  for (std::size_t at = path.find(prefix); at != std::string::npos; at = path.find(prefix, at + 1)) {
    if (at == 0 || path[at - 1] == '.') return path.erase(at, prefix.size());
  }
  return path;
}

/// A prefix that keeps one of `longer` from being one of `shorter`, or nothing. It is one that PyTorch's wrappers add
/// or, with `takes_any`, whatever leads up to a dot or a slash.
std::string prefix_between(const Keys& longer, const Keys& shorter, bool takes_any) {
  std::unordered_set<std::string_view> wanted;
  for (const Key& key : shorter) wanted.insert(key.path());
  for (const Key& key : longer) {
    const std::string_view path = key.path();
    for (const char* prefix : {"module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
      if (wanted.contains(stripped(key.path(), prefix))) return prefix;
    }
    // No real prefix is longer, and a file's key may be very long.
    for (std::size_t end = 1; takes_any && end < std::min<std::size_t>(path.size(), 1024); ++end) {
      if ((path[end - 1] == '.' || path[end - 1] == '/') && wanted.contains(path.substr(end)))
        return std::string(path.substr(0, end));
    }
  }
  return {};
}

/// Advice for an error, if the keys would match but for a prefix.
std::string advice_on(const IncompatibleKeys& keys, bool matches_none) {
  if (const auto prefix = prefix_between(keys.unexpected_keys, keys.missing_keys, matches_none); !prefix.empty())
    return fmt::format(R"(the state's keys have the prefix "{0}"; drop it with nn::without_prefix(state, "{0}"))",
                       prefix);
  if (const auto prefix = prefix_between(keys.missing_keys, keys.unexpected_keys, matches_none);
      matches_none && !prefix.empty())
    return fmt::format(R"(the state's keys lack the prefix "{}"; load it into that member)", prefix);
  return {};
}

}  // namespace

TensorDict without_prefix(const TensorDict& state, std::string_view prefix) {
  TensorDict result({}, state.batch_size());
  for (Item& item : state.items(every_leaf)) {
    const std::string path = stripped(item.key, prefix);
    if (find_entry(result, path) != nullptr) fail(R"(without_prefix: two keys would become "{}")", path);
    insert_entry("without_prefix", result, path, std::move(item.value));
  }
  return result;
}

IncompatibleKeys Module::load_state_dict(const TensorDict& state, LoadStateOptions options) const {
  const TensorDict own = state_dict();
  TensorDict shared;
  IncompatibleKeys keys;
  for (const Key& key : own.keys(every_leaf)) {
    if (!state.contains(key)) {
      keys.missing_keys.push_back(key);
    } else if (state[key].shape() != own[key].shape()) {
      fail(R"(load_state_dict: "{}" has shape {} in the module but {} in the state)", key.path(), own[key].shape(),
           state[key].shape());
    } else {
      shared.set(key, state[key]);
    }
  }
  for (const Key& key : state.keys(every_leaf)) {
    if (!own.contains(key)) keys.unexpected_keys.push_back(key);
  }
  const std::string advice = advice_on(keys, shared.empty());
  if (!advice.empty() || (options.strict && !(keys.missing_keys.empty() && keys.unexpected_keys.empty()))) {
    fail("load_state_dict: missing keys: {}; extra keys: {}; {}", quoted_list(keys.missing_keys),
         quoted_list(keys.unexpected_keys), advice.empty() ? "pass {.strict = false} to load the rest" : advice);
  }
  const NoGrad no_grad;
  copy_leaves("load_state_dict", own, shared);
  return keys;
}

}  // namespace sheaf::nn
