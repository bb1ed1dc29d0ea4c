#include <algorithm>
#include <numeric>

#include "core/base/axes.h"
#include "core/tensordict/tree.h"
#include "parallel/rules.h"
#include "parallel/scatter_gather.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace detail {
namespace {

using Kind = RuleAccess::Kind;
/// One node, as each replica has it.
using Nodes = PoolVector<const Value*>;

class Gather {
 public:
  Gather(Device device, const std::vector<std::int64_t>& sizes) : device_(device), sizes_(sizes) {}

  Value run(const Nodes& nodes, const Spot& spot) const {
    const Value& first = *nodes[0];
    const parallel::Rule* rule = spot.rule();
    if (rule != nullptr && RuleAccess::kind(*rule) == Kind::custom) return moved(custom(nodes, *rule));
    if (rule != nullptr && RuleAccess::kind(*rule) == Kind::first) {
      const bool has_exceptions = spot.has_rules_below() && ValueAccess::depth(first) > 0;
      if (!has_exceptions) return moved(first);
    }

    require_one_type(nodes, spot);
    if (first.is_none()) return none;
    if (const auto* td = first.get_if<TensorDict>()) {
      return rule == nullptr && td->batch_dims() > 0 ? join_tensordicts(nodes, spot) : tensordict_by_key(nodes, spot);
    }
    if (first.is<Dict>()) return by_key(nodes, spot);
    if (first.is<Tuple>()) return Tuple(by_position(nodes, spot));
    if (first.is<List>())
      return rule != nullptr || spot.list_levels > 0 ? List(by_position(nodes, spot.below_list())) : join_lists(nodes);
    if (rule != nullptr) return add_up(nodes, spot, RuleAccess::kind(*rule) == Kind::mean);
    if (first.is<Tensor>()) return join_tensors(nodes, spot);
    List each;
    for (const Value* node : nodes) each.push_back(*node);
    return each;
  }

 private:
  Value moved(const Value& value) const {
    return map_tensors(value, [&](const Tensor& x) { return to(x, device_); });
  }

  Value custom(const Nodes& nodes, const parallel::Rule& rule) const {
    parallel::Parts parts = {{}, device_, sizes_};
    for (const Value* node : nodes) parts.values.push_back(moved(*node));
    return RuleAccess::gather(rule)(parts);
  }

  [[noreturn]] static void refuse(const Spot& spot, std::string_view on_first, std::string_view on_other,
                                  std::size_t other) {
    fail("gather: {} {} on replica 0 but {} on replica {}; give this path a rule", spot.name(), on_first, on_other,
         other);
  }

  static void require_one_type(const Nodes& nodes, const Spot& spot) {
    for (std::size_t i = 1; i < nodes.size(); ++i) {
      if (std::string_view(nodes[i]->type_name()) == nodes[0]->type_name() ||
          (is_number(*nodes[i]) && is_number(*nodes[0])))
        continue;
      refuse(spot, std::string("is ") + nodes[0]->type_name(), nodes[i]->type_name(), i);
    }
  }

  /// Shapes must match, except along `free_axis` if that is not -1.
  std::vector<Tensor> moved_tensors(const Nodes& nodes, const Spot& spot, int free_axis) const {
    const Shape first = nodes[0]->get_if<Tensor>()->shape();
    std::vector<Tensor> tensors;
    tensors.reserve(nodes.size());
    for (const Value* node : nodes) {
      const Tensor& x = *node->get_if<Tensor>();
      const bool is_free = free_axis >= 0 && x.dim() == first.size();
      if ((is_free ? with_size(x.shape(), free_axis, first[free_axis]) : x.shape()) != first) {
        refuse(spot, fmt::format("has shape {}", first), to_string(x.shape()), tensors.size());
      }
      tensors.push_back(to(x, device_));
    }
    return tensors;
  }

  Tensor join_tensors(const Nodes& nodes, const Spot& spot) const {
    const Shape shape = nodes[0]->get_if<Tensor>()->shape();
    if (shape.empty()) return stack(moved_tensors(nodes, spot, -1));
    const int axis = spot.axis_in(shape);
    const std::vector<Tensor> tensors = moved_tensors(nodes, spot, axis);
    return tensors.size() == 1 ? tensors[0] : cat(tensors, axis);
  }

  List join_lists(const Nodes& nodes) const {
    List all;
    for (const Value* node : nodes) {
      for (const Value& element : *node->get_if<List>()) all.push_back(moved(element));
    }
    return all;
  }

  Value add_up(const Nodes& nodes, const Spot& spot, bool is_mean) const {
    const auto rows = static_cast<double>(std::accumulate(sizes_.begin(), sizes_.end(), std::int64_t{0}));
    const auto weight = [&](std::size_t i) {
      return rows > 0 ? static_cast<double>(sizes_[i]) / rows : 1.0 / static_cast<double>(nodes.size());
    };
    if (nodes[0]->is<Tensor>()) {
      const std::vector<Tensor> tensors = moved_tensors(nodes, spot, -1);
      if (!is_mean) return sum(stack(tensors), 0);
      Tensor total = tensors[0] * weight(0);
      for (std::size_t i = 1; i < tensors.size(); ++i) total = total + tensors[i] * weight(i);
      return total;
    }
    if (!is_number(*nodes[0]))
      fail("gather: {} is {}, which has no sum or mean; give this path a rule of its own", spot.name(),
           nodes[0]->type_name());
    double real = 0;
    std::int64_t integer = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const Scalar number = Operand(*nodes[i]).number();
      real += number.as<double>() * (is_mean ? weight(i) : 1);
      if (number.dtype() != DType::f64) integer += number.as<std::int64_t>();
    }
    const bool is_real =
        is_mean || std::any_of(nodes.begin(), nodes.end(), [](const Value* node) { return node->is<double>(); });
    return is_real ? Value(real) : Value(integer);
  }

  std::vector<Value> by_position(const Nodes& nodes, const Spot& spot) const {
    const std::size_t count = nodes[0]->size();
    for (std::size_t i = 1; i < nodes.size(); ++i) {
      if (nodes[i]->size() != count)
        refuse(spot, fmt::format("has {} elements", count), std::to_string(nodes[i]->size()), i);
    }
    std::vector<Value> results;
    Nodes children(nodes.size());
    for (std::size_t position = 0; position < count; ++position) {
      for (std::size_t i = 0; i < nodes.size(); ++i) children[i] = &(*sequence_of(*nodes[i]))[position];
      const std::string name = std::to_string(position);
      results.push_back(run(children, spot / name));
    }
    return results;
  }

  static Nodes children_at(const Nodes& nodes, const std::string& key, const Spot& below) {
    Nodes children(nodes.size());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      children[i] = items_of(*nodes[i])->find(key);
      if (children[i] == nullptr)
        fail("gather: {} is missing on replica {}; every replica must give the same keys", below.name(), i);
    }
    return children;
  }

  static void require_same_keys(const Nodes& nodes, const Spot& spot) {
    for (const Value* node : nodes) {
      for (const Item& item : *items_of(*node)) children_at(nodes, item.key, spot / item.key);
    }
  }

  Dict by_key(const Nodes& nodes, const Spot& spot) const {
    if (std::any_of(nodes.begin(), nodes.end(), [&](const Value* node) { return node->size() != nodes[0]->size(); }))
      require_same_keys(nodes, spot);
    return ValueAccess::transform(*items_of(*nodes[0]), [&](const Item& item) {
      const Spot below = spot / item.key;
      return run(children_at(nodes, item.key, below), below);
    });
  }

  TensorDict tensordict_by_key(const Nodes& nodes, const Spot& spot) const {
    TensorDict result = ValueAccess::make(by_key(nodes, spot), {});
    if (spot.rule() != nullptr) result.set_batch_size(nodes[0]->get_if<TensorDict>()->batch_size());
    return result;
  }

  /// Entries that have rules of their own go separately, and must still fit the joint batch size.
  TensorDict join_tensordicts(const Nodes& nodes, const Spot& spot) const {
    require_same_keys(nodes, spot);
    const TensorDict& first = *nodes[0]->get_if<TensorDict>();
    const int axis = spot.axis_in(first.batch_size());
    Dict ruled;
    for (const Item& item : entries_of(first)) {
      Spot below = spot / item.key;
      if (below.dim == spot.dim) below.dim = axis;
      if (below.has_rules_ahead()) ruled.set(item.key, run(children_at(nodes, item.key, below), below));
    }
    std::vector<TensorDict> parts;
    for (const Value* node : nodes) {
      TensorDict part = *node->get_if<TensorDict>();
      for (const Item& item : ruled) ValueAccess::entries(part).set(item.key, none);  // Keeps its place.
      parts.push_back(part.to(device_));
    }
    const auto join = [&] {
      TensorDict result = parts.size() == 1 ? std::move(parts[0]) : cat(parts, axis);
      for (const Item& item : ruled) insert_entry("gather", result, item.key, item.value);
      return result;
    };
    return with_context(join, [&](const char* cause) {
      return fmt::format("gather: the replicas disagree on {}: {}", spot.name(), cause);
    });
  }

  Device device_;
  const std::vector<std::int64_t>& sizes_;
};

}  // namespace

Value gather(const std::vector<Value>& parts, Device device, int dim, const std::vector<parallel::PathRule>& rules,
             const std::vector<std::int64_t>& sizes) {
  const RuleBook book(Direction::gather, rules, dim);
  Nodes nodes;
  for (const Value& part : parts) nodes.push_back(&part);
  Value result = Gather(device, sizes).run(nodes, book.root());
  book.require_all_used();
  return result;
}

}  // namespace detail

Value parallel::gather(const std::vector<Value>& parts, Device device, const GatherOptions& options) {
  if (parts.empty()) detail::fail("gather: needs at least one part");
  const std::vector<std::int64_t> sizes =
      options.sizes.empty() ? std::vector<std::int64_t>(parts.size(), 1) : options.sizes;
  if (sizes.size() != parts.size() || *std::min_element(sizes.begin(), sizes.end()) < 0) {
    detail::fail("gather: needs one size, not negative, for each of the {} parts, got {} sizes", parts.size(),
                 sizes.size());
  }
  return detail::gather(parts, device, options.dim, options.rules, sizes);
}

}  // namespace sheaf
