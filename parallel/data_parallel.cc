#include "sheaf/parallel/data_parallel.h"

#include "core/tensordict/tree.h"
#include "parallel/replica_set.h"
#include "parallel/scatter_gather.h"
#include "sheaf/autograd.h"

namespace sheaf::detail {
namespace {

/// What a keyed module did to its shard, by path.
struct Changes {
  Keys set, erased, written_in_place;
};

/// A shard as it was before the module ran.
class Snapshot {
 public:
  explicit Snapshot(const TensorDict& td) : before_(td) {
    for_each_tensor(td, [&](const Tensor& x) { versions_.push_back(impl(x).storage->version()); });
  }

  Changes changes_in(const TensorDict& after) {
    Changes changes;
    compare(before_, after, "", changes);
    return changes;
  }

 private:
  void compare(const TensorDict& before, const TensorDict& after, const std::string& prefix, Changes& changes) {
    for (const auto& [name, old] : entries_of(before)) {
      const Value* now = entries_of(after).find(name);
      const auto* child = old.get_if<TensorDict>();
      if (child != nullptr && now != nullptr && now->is<TensorDict>() &&
          now->get_if<TensorDict>()->batch_size() == child->batch_size()) {
        compare(*child, *now->get_if<TensorDict>(), prefix + name + "/", changes);
        continue;
      }
      bool is_written = false;
      for_each_tensor(old, [&](const Tensor& x) { is_written |= impl(x).storage->version() != versions_[next_++]; });
      if (now == nullptr) {
        changes.erased.emplace_back(prefix + name);
      } else if (!is_identical(old, *now) || is_written) {
        (old.is<Tensor>() && is_identical(old, *now) ? changes.written_in_place : changes.set)
            .emplace_back(prefix + name);
      }
    }
    for (const Item& item : entries_of(after)) {
      if (!entries_of(before).contains(item.key)) changes.set.emplace_back(prefix + item.key);
    }
  }

  TensorDict before_;
  PoolVector<std::uint64_t> versions_;
  std::size_t next_ = 0;
};

/// Over all replicas, each key once.
Keys all_of(const std::vector<Changes>& changes, Keys Changes::*kind) {
  Dict seen;
  Keys keys;
  for (const Changes& own : changes) {
    for (const Key& key : own.*kind) {
      if (seen.contains(key.path())) continue;
      seen.set(key.path(), none);
      keys.push_back(key);
    }
  }
  return keys;
}

/// The keys that `td` has. One that only some replicas have is left for `gather` to refuse.
TensorDict select_present(const TensorDict& td, Keys keys) {
  std::erase_if(keys, [&](const Key& key) { return !td.contains(key); });
  return td.select(keys);
}

/// The first device's shard would be a view of the caller's tensors, and the others are copies. A module that writes to
/// its input must find them all alike.
Shards scatter_copies(const ReplicaSet& set, const Value& input) {
  ReplicaSet::refuse_capture();
  Shards shards = scatter(input, set.devices, set.options.dim, set.options.scatter_rules);
  if (set.devices.size() > 1)
    shards.values[0] = map_tensors(shards.values[0], [](const Tensor& x) { return x.clone(); });
  return shards;
}

}  // namespace

Replicas::Replicas(const std::vector<Device>& devices, const parallel::DataParallelOptions& options)
    : set_(std::make_shared<ReplicaSet>(devices, options)) {}

const std::vector<Device>& Replicas::devices() const { return set_->devices; }

std::int64_t Replicas::replays() const { return set_->replays(); }

Replicas Replicas::independent() const { return {set_->devices, set_->options}; }

Value Replicas::call(const nn::Module* module, const std::function<Value(Arguments)>& body, Arguments arguments) const {
  const auto& options = set_->options;
  auto [shards, sizes] = scatter_copies(*set_, Tuple({arguments.begin(), arguments.end()}));
  const auto call_body = [&](const Value& shard) {
    const Sequence* own = sequence_of(shard);
    if (own == nullptr)
      fail("DataParallel: a rule for the root must give each device a Tuple of arguments, got {}", shard.type_name());
    return body({own->begin(), own->size()});
  };
  const auto results = set_->run(module, std::move(shards), [&](const Value& shard, std::size_t index) {
    return set_->call_on(index, shard, call_body);
  });
  return gather(results, options.output_device.value_or(devices()[0]), options.dim, options.gather_rules, sizes);
}

void Replicas::forward(const nn::KeyedModule& module, TensorDict& td) const {
  const auto& options = set_->options;
  auto [shards, sizes] = scatter_copies(*set_, options.filter_inputs ? select_present(td, module.in_keys()) : td);
  std::vector<Changes> changes(shards.size());
  std::vector<Value> results = set_->run(&module, std::move(shards), [&](const Value& shard, std::size_t index) {
    Snapshot snapshot(shard.as<TensorDict>());
    Value own = set_->call_on(index, shard, [&](const Value& input) { return module(input.as<TensorDict>()); });
    changes[index] = snapshot.changes_in(*own.get_if<TensorDict>());
    return own;
  });

  const Keys set = all_of(changes, &Changes::set), in_place = all_of(changes, &Changes::written_in_place);
  Keys wanted = set;
  wanted.insert(wanted.end(), in_place.begin(), in_place.end());
  for (Value& result : results) result = select_present(*result.get_if<TensorDict>(), wanted);
  const auto written =
      gather(results, options.output_device.value_or(devices()[0]), options.dim, options.gather_rules, sizes)
          .as<TensorDict>();

  TensorDict updated = td.exclude(all_of(changes, &Changes::erased));
  for (const Key& key : set) updated.set(key, written.get(key));
  for (const Key& key : in_place) {
    const bool is_replaced = std::find(set.begin(), set.end(), key) != set.end();
    if (!is_replaced && !written[key].is_same(td[key])) td[key].copy_(written[key]);
  }
  td = std::move(updated);
}

}  // namespace sheaf::detail
