#include <optional>

#include "core/tensordict/tree.h"
#include "parallel/rules.h"
#include "parallel/scatter_gather.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace detail {
namespace {

using Kind = RuleAccess::Kind;

bool has_kind(const Spot& spot, Kind kind) { return spot.rule() != nullptr && RuleAccess::kind(*spot.rule()) == kind; }

/// The number of rows, for a node that is split. Empty for one that is copied, and for structure.
std::optional<std::int64_t> rows_of_node(const Value& value, const Spot& spot) {
  if (spot.rule() != nullptr) return std::nullopt;
  if (value.is<List>() && spot.list_levels == 0) return value.size();
  Shape shape;
  if (const auto* tensor = value.get_if<Tensor>()) shape = tensor->shape();
  if (const auto* td = value.get_if<TensorDict>()) shape = td->batch_size();
  return shape.empty() ? std::nullopt : std::optional(shape[spot.axis_in(shape)]);
}

/// Calls `visit(name, element, spot)` on each element of a container.
template <class Visit>
void for_each_child(const Value& value, const Spot& spot, const Visit& visit) {
  if (const Dict* items = items_of(value)) {
    for (const Item& item : *items) visit(item.key, item.value, spot / item.key);
  } else if (const Sequence* elements = sequence_of(value)) {
    const Spot parent = value.is<List>() ? spot.below_list() : spot;
    for (std::size_t i = 0; i < elements->size(); ++i) {
      const std::string name = std::to_string(i);
      visit(name, (*elements)[i], parent / name);
    }
  }
}

/// Finds the one number of rows that everything shares.
class RowCount {
 public:
  void visit(const Value& value, const Spot& spot) {
    if (has_kind(spot, Kind::custom)) return;
    const std::optional<std::int64_t> own = rows_of_node(value, spot);
    if (!own) {
      for_each_child(value, spot,
                     [&](const std::string& /*name*/, const Value& child, const Spot& below) { visit(child, below); });
    } else if (!rows) {
      rows = own;
      first_ = spot.name();
    } else if (*own != *rows) {
      fail("scatter: {} has {} rows but {} has {}; give a path that is not batch data a rule, such as copy()",
           spot.name(), *own, first_, *rows);
    }
  }

  std::optional<std::int64_t> rows;

 private:
  std::string first_;
};

class Scatter {
 public:
  Scatter(const std::vector<Device>& devices, const std::vector<std::int64_t>& sizes)
      : devices_(devices), sizes_(sizes) {}

  std::vector<Value> run(const Value& value, const Spot& spot) const {
    if (has_kind(spot, Kind::custom)) return moved(custom(value, spot));
    if (rows_of_node(value, spot)) {
      if (const auto* td = value.get_if<TensorDict>()) return split_tensordict(*td, spot);
      return moved(value.is<List>() ? split_list(*value.get_if<List>()) : split_tensor(value, spot));
    }
    if (items_of(value) == nullptr && sequence_of(value) == nullptr) return moved(std::vector(sizes_.size(), value));
    return by_element(value, spot);
  }

 private:
  std::vector<Value> moved(std::vector<Value> shards) const {
    for (std::size_t i = 0; i < shards.size(); ++i)
      shards[i] = map_tensors(shards[i], [&](const Tensor& x) { return to(x, devices_[i]); });
    return shards;
  }

  std::vector<Value> custom(const Value& value, const Spot& spot) const {
    std::vector<Value> shards =
        RuleAccess::scatter(*spot.rule())({value, {devices_.begin(), devices_.begin() + std::ssize(sizes_)}, sizes_});
    if (shards.size() != sizes_.size())
      fail("scatter: the rule for {} gave {} shards for {} devices", spot.name(), shards.size(), sizes_.size());
    return shards;
  }

  std::vector<Value> split_tensor(const Tensor& x, const Spot& spot) const {
    if (sizes_.size() == 1) return {Value(x)};
    const std::vector<Tensor> pieces = split_with_sizes(x, sizes_, spot.axis_in(x.shape()));
    return {pieces.begin(), pieces.end()};
  }

  std::vector<Value> split_list(const List& list) const {
    std::vector<Value> shards;
    const Value* next = list.begin();
    for (const std::int64_t size : sizes_) {
      shards.emplace_back(List(std::vector(next, next + size)));
      next += size;
    }
    return shards;
  }

  /// Entries that have rules of their own go separately, and must still fit each shard's batch size.
  std::vector<Value> split_tensordict(const TensorDict& td, const Spot& spot) const {
    const int axis = spot.axis_in(td.batch_size());
    std::vector<TensorDict> pieces = sizes_.size() == 1 ? std::vector{td} : td.split_with_sizes(sizes_, axis);
    for (const auto& [name, value] : entries_of(td)) {
      Spot below = spot / name;
      if (!below.has_rules_ahead()) continue;
      if (below.dim == spot.dim) below.dim = axis;
      RowCount count;
      count.visit(value, below);
      if (count.rows && *count.rows != td.batch_size()[axis]) {
        fail("scatter: {} has {} rows but its TensorDict has {}", below.name(), *count.rows, td.batch_size()[axis]);
      }
      std::vector<Value> shards = run(value, below);
      for (std::size_t i = 0; i < pieces.size(); ++i) insert_entry("scatter", pieces[i], name, std::move(shards[i]));
    }
    std::vector<Value> shards;
    for (std::size_t i = 0; i < pieces.size(); ++i) shards.emplace_back(pieces[i].to(devices_[i]));
    return shards;
  }

  std::vector<Value> by_element(const Value& value, const Spot& spot) const {
    const bool has_names = items_of(value) != nullptr;
    std::vector<Dict> dicts(sizes_.size());
    std::vector<std::vector<Value>> sequences(sizes_.size());
    for_each_child(value, spot, [&](const std::string& name, const Value& child, const Spot& below) {
      std::vector<Value> pieces = run(child, below);
      for (std::size_t i = 0; i < pieces.size(); ++i) {
        has_names ? dicts[i].set(name, std::move(pieces[i])) : sequences[i].push_back(std::move(pieces[i]));
      }
    });
    std::vector<Value> shards;
    for (std::size_t i = 0; i < sizes_.size(); ++i)
      shards.push_back(container_like(value, std::move(dicts[i]), std::move(sequences[i])));
    return shards;
  }

  static Value container_like(const Value& model, Dict items, std::vector<Value> elements) {
    if (model.is<Dict>()) return items;
    if (!model.is<TensorDict>()) return sequence_like(model, std::move(elements));
    return ValueAccess::make(std::move(items), model.get_if<TensorDict>()->batch_size());
  }

  const std::vector<Device>& devices_;
  const std::vector<std::int64_t>& sizes_;
};

std::vector<std::int64_t> plan(std::optional<std::int64_t> rows, std::int64_t devices) {
  const std::int64_t total = rows.value_or(devices), count = std::clamp<std::int64_t>(total, 1, devices);
  std::vector<std::int64_t> sizes;
  for (std::int64_t i = 0; i < count; ++i) sizes.push_back(total / count + (i < total % count ? 1 : 0));
  return sizes;
}

}  // namespace

Shards scatter(const Value& value, const std::vector<Device>& devices, int dim,
               const std::vector<parallel::PathRule>& rules) {
  if (devices.empty()) fail("scatter: needs at least one device");
  const RuleBook book(Direction::scatter, rules, dim);
  RowCount count;
  count.visit(value, book.root());
  Shards shards = {{}, plan(count.rows, std::ssize(devices))};
  shards.values = Scatter(devices, shards.sizes).run(value, book.root());
  book.require_all_used();
  return shards;
}

}  // namespace detail

std::vector<Value> parallel::scatter(const Value& value, const std::vector<Device>& devices,
                                     const ScatterOptions& options) {
  return detail::scatter(value, devices, options.dim, options.rules).values;
}

}  // namespace sheaf
