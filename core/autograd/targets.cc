#include "core/autograd/targets.h"

#include <algorithm>

#include "core/base/fail.h"

namespace sheaf::detail {

Targets::Targets(const std::vector<Tensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad())
      fail("grad: input {} does not require a gradient; call requires_grad_() before the forward pass", i);
    const Edge edge(inputs[i]);
    totals_[place_of(edge)];
    earliest_ = std::min(earliest_, edge.node ? edge.node->order : 0);
  }
}

Targets::Place Targets::place_of(const Edge& edge) {
  return edge.node ? Place(edge.node.get(), edge.output) : Place(TensorAccess::pointer(edge.leaf), 0);
}

Tensor* Targets::find(const Place& place) {
  const auto found = totals_.find(place);
  return found != totals_.end() ? &found->second : nullptr;
}

void Targets::trace_from(const Node& root) {
  std::vector<const Node*> nodes = with_ancestors({&root}, earliest_);
  // In the order of the forward pass, each node's inputs are settled before it.
  std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->order < b->order; });
  const auto leads_to_target = [&](const Edge& edge) { return find(edge) != nullptr || lies_beyond(edge); };
  for (const Node* node : nodes) {
    if (std::any_of(node->inputs.begin(), node->inputs.end(), leads_to_target)) useful_.insert(node);
  }
}

}  // namespace sheaf::detail
