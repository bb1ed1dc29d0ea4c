#pragma once

#include <map>
#include <unordered_set>

#include "core/autograd/node.h"

namespace sheaf::detail {

/// The tensors whose gradients `grad` asks for, and the part of the graph that leads to them.
class Targets {
 public:
  explicit Targets(const std::vector<Tensor>& inputs);

  void trace_from(const Node& root);

  /// Where the gradient collects, if the edge ends at a target.
  Tensor* find(const Edge& edge) { return find(place_of(edge)); }
  Tensor* find(const Node& node, int output) { return find(Place(&node, output)); }
  /// Whether some target lies on the far side of the edge's node.
  bool lies_beyond(const Edge& edge) const { return lies_beyond(edge.node.get()); }
  bool lies_beyond(const Node* node) const { return useful_.contains(node); }
  /// No node of a lower order leads to a target.
  std::uint64_t earliest() const { return earliest_; }

 private:
  /// A node and one of its outputs, or a leaf.
  using Place = std::pair<const void*, int>;
  static Place place_of(const Edge& edge);
  Tensor* find(const Place& place);

  std::map<Place, Tensor> totals_;
  std::unordered_set<const Node*> useful_;
  std::uint64_t earliest_ = UINT64_MAX;
};

}  // namespace sheaf::detail
