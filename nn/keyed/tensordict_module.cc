#include "sheaf/nn/tensordict_module.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/axes.h"
#include "core/base/host_pool.h"
#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "nn/modules/module_scope.h"

namespace sheaf::nn {

using namespace detail;

namespace {

bool is_dropped(const Key& key) { return key.path() == "_"; }

bool has(const Keys& keys, const Key& key) { return std::find(keys.begin(), keys.end(), key) != keys.end(); }

/// Whether `key` is one of `keys`, or lies under one.
bool covers(const Keys& keys, const Key& key) {
  return std::any_of(keys.begin(), keys.end(),
                     [&](const Key& other) { return other == key || key.path().starts_with(other.path() + "/"); });
}

/// The same, or has one under it.
bool overlaps(const Keys& keys, const Key& key) {
  return covers(keys, key) ||
         std::any_of(keys.begin(), keys.end(), [&](const Key& other) { return covers({key}, other); });
}

void add_new(Keys& keys, const Keys& more) {
  for (const Key& key : more) {
    if (!has(keys, key)) keys.push_back(key);
  }
}

void require_among(const char* op, const Keys& keys, const Keys& known) {
  for (const Key& key : keys) {
    if (!has(known, key))
      fail(R"({}: "{}" is not an out key{}; those are {})", op, key.path(), suggestion(key.path(), paths_of(known)),
           quoted_list(known));
  }
}

/// A List with one element per row follows the rows. Tensors in any other sequence would not, so they are refused.
void mark_batch_data(Value& result, const TensorDict& td, const Key& key) {
  if (result.is<List>() && std::cmp_equal(result.size(), td.numel())) {
    result = ValueAccess::per_row(result.as<List>());
    return;
  }
  for_each_tensor(result, [&](const Tensor& /*x*/) {
    fail(
        R"(TensorDictModule: "{}" is {} with tensors in it, which would not follow the rows of batch size {}; give each tensor a key of its own)",
        key.path(), result.type_name(), td.batch_size());
  });
}

bool are_plain(const Keys& keys) {
  std::unordered_set<std::string_view> seen = {"", "_"};
  return std::all_of(keys.begin(), keys.end(), [&](const Key& key) {
    return key.path().find('/') == std::string::npos && seen.insert(key.path()).second;
  });
}

bool is_tensor(const Value& value) { return value.is<Tensor>(); }

const KeyedModule& keyed(const AnyModule& step) { return static_cast<const KeyedModule&>(*step.get_if()); }

}  // namespace

TensorDictModule::TensorDictModule(const AnyModule& module, Keys in_keys, Keys out_keys)
    : module_(module),
      in_keys_(std::move(in_keys)),
      out_keys_(std::move(out_keys)),
      has_plain_keys_(are_plain(in_keys_) && are_plain(out_keys_)) {}

Keys TensorDictModule::out_keys() const {
  Keys keys = out_keys_;
  std::erase_if(keys, is_dropped);
  return keys;
}

TensorDictModule TensorDictModule::select_out_keys(const Keys& keys) const {
  require_among("select_out_keys", keys, out_keys());
  TensorDictModule copy = *this;
  std::replace_if(
      copy.out_keys_.begin(), copy.out_keys_.end(), [&](const Key& key) { return !has(keys, key); }, "_");
  copy.has_plain_keys_ = has_plain_keys_ && are_plain(copy.out_keys_);
  return copy;
}

void TensorDictModule::forward(TensorDict& td) const {
  const ModuleScope whole(*this), inner(module_);
  PoolVector<Value> values;
  values.reserve(in_keys_.size());
  for (const Key& key : in_keys_) values.push_back(entry_at("TensorDictModule", td, key.path()));
  Value result = module_.call(values);
  if (is_tensor(result) && has_plain_keys_ && out_keys_.size() == 1) {
    td.set(out_keys_[0], std::move(result));
  } else {
    store(std::move(result), td);
  }
}

Value TensorDictModule::bind_and_run(std::span<Argument> arguments) const {
  const auto is_plain = [](const Argument& argument) { return !argument.name && is_tensor(argument.value); };
  // A derived class may have a `forward` of its own.
  if (!has_plain_keys_ || typeid(*this) != typeid(TensorDictModule) || arguments.size() != in_keys_.size() ||
      !std::all_of(arguments.begin(), arguments.end(), is_plain))
    return KeyedModule::bind_and_run(arguments);

  const ModuleScope whole(*this), inner(module_);
  PoolVector<Value> values;
  values.reserve(arguments.size());
  for (Argument& argument : arguments) values.push_back(std::move(argument.value));
  Value result = module_.call(values);
  const auto* tuple = result.get_if<Tuple>();
  if (out_keys_.size() == 1 ? is_tensor(result)
                            : tuple != nullptr && tuple->size() == out_keys_.size() &&
                                  std::all_of(tuple->begin(), tuple->end(), is_tensor))
    return result;
  TensorDict td;
  store(std::move(result), td);
  return results_in(td);
}

void TensorDictModule::store(Value result, TensorDict& td) const {
  PoolVector<Value> values;
  values.reserve(out_keys_.size());
  const auto* tuple = result.get_if<Tuple>();
  const bool is_named = result.is<Dict>() || result.is<TensorDict>();
  const auto has_name = [&](const Key& key) {
    return result.is<Dict>() ? result.get_if<Dict>()->contains(key.path()) : result.get_if<TensorDict>()->contains(key);
  };
  if (is_named && (out_keys_.size() != 1 || has_name(out_keys_[0]))) {
    for (const Key& key : out_keys_) values.push_back(is_dropped(key) ? Value() : result[key.path()]);
  } else if (tuple != nullptr) {
    values.assign(tuple->begin(), tuple->end());
  } else if (!out_keys_.empty() || !result.is_none()) {
    values.push_back(std::move(result));
  }
  if (values.size() != out_keys_.size()) {
    fail(R"(TensorDictModule: the module gave {} results for the out keys {}; drop one with the key "_")",
         values.size(), quoted_list(out_keys_));
  }

  // All are checked before any is written.
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_dropped(out_keys_[i])) continue;
    if (sequence_of(values[i]) != nullptr && td.batch_dims() > 0) mark_batch_data(values[i], td, out_keys_[i]);
    if (i > 0) check_entry("TensorDictModule", td, out_keys_[i].path(), values[i]);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_dropped(out_keys_[i])) td.set(out_keys_[i], std::move(values[i]));
  }
}

std::string TensorDictModule::describe() const {
  return fmt::format("TensorDictModule({} -> {})", quoted_list(in_keys_), quoted_list(out_keys_));
}

void TensorDictSequential::push_back(AnyModule step) {
  if (step.get_if<KeyedModule>() == nullptr) {
    fail("TensorDictSequential: step {} is {}, which has no keys; wrap it in a TensorDictModule", size(),
         step.describe());
  }
  steps_.push_back(std::move(step));
}

const KeyedModule& TensorDictSequential::operator[](std::int64_t position) const {
  return keyed(
      steps_[static_cast<std::size_t>(wrap_position("TensorDictSequential", position, std::ssize(steps_), 0))]);
}

Keys TensorDictSequential::in_keys() const {
  Keys read, written;
  for (const AnyModule& step : steps_) {
    for (const Key& key : keyed(step).in_keys()) {
      if (!covers(written, key)) add_new(read, {key});
    }
    add_new(written, keyed(step).out_keys());
  }
  return read;
}

Keys TensorDictSequential::out_keys() const {
  if (selected_) return *selected_;
  Keys written;
  for (const AnyModule& step : steps_) {
    // A key that is written again counts where it is written last, as in tensordict.
    const Keys keys = keyed(step).out_keys();
    std::erase_if(written, [&](const Key& key) { return has(keys, key); });
    add_new(written, keys);
  }
  return written;
}

void TensorDictSequential::forward(TensorDict& td) const {
  const ModuleScope whole(*this);
  const auto run = [&](TensorDict& data) {
    for (const AnyModule& step : steps_) {
      const ModuleScope scope(step);
      keyed(step).forward(data);
    }
  };
  if (!selected_) return run(td);
  TensorDict scratch = td;
  run(scratch);
  td.update(scratch.select(*selected_));
}

TensorDictSequential TensorDictSequential::select_out_keys(const Keys& keys) const {
  TensorDictSequential copy = *this;
  copy.selected_.reset();
  require_among("select_out_keys", keys, copy.out_keys());
  copy.selected_ = keys;
  return copy;
}

TensorDictSequential TensorDictSequential::select_subsequence(const Selection& selection) const {
  std::vector<const AnyModule*> runnable;
  Keys at_hand = selection.in_keys.value_or(in_keys()), written;
  for (const AnyModule& step : steps_) {
    const Keys reads = keyed(step).in_keys();
    if (!std::all_of(reads.begin(), reads.end(), [&](const Key& key) { return overlaps(at_hand, key); })) continue;
    runnable.push_back(&step);
    add_new(at_hand, keyed(step).out_keys());
    add_new(written, keyed(step).out_keys());
  }
  if (runnable.empty()) fail("select_subsequence: no module can run from the keys {}", quoted_list(at_hand));
  Keys wanted = selection.out_keys.value_or(written);
  require_among("select_subsequence", wanted, written);

  TensorDictSequential chain;
  for (auto step = runnable.rbegin(); step != runnable.rend(); ++step) {
    const Keys writes = keyed(**step).out_keys();
    if (std::none_of(writes.begin(), writes.end(), [&](const Key& key) { return overlaps(wanted, key); })) continue;
    chain.steps_.insert(chain.steps_.begin(), **step);
    add_new(wanted, keyed(**step).in_keys());
  }
  return chain;
}

}  // namespace sheaf::nn
