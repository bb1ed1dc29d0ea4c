#include "parallel/replica_graph.h"

#include <unordered_map>

#include "core/autograd/node.h"
#include "core/value/access.h"
#include "sheaf/autograd.h"

namespace sheaf::detail {

Value ReplicaGraph::enter(const Value& shard, std::vector<Tensor>& originals) {
  return map_tensors(shard, [&](const Tensor& x) {
    // A shard may be a parameter itself, which this thread reads as its own copy.
    if (!x.requires_grad() || &impl(x) != TensorAccess::pointer(x)) return x;
    originals.push_back(x);
    return inputs.emplace_back(detach(x).requires_grad_());
  });
}

Value ReplicaGraph::leave(const Value& result, const std::vector<Tensor>& originals, std::vector<Tensor>& aliases) {
  std::unordered_map<const TensorImpl*, const Tensor*> untouched;
  for (std::size_t i = 0; i < inputs.size(); ++i) untouched.emplace(&impl(inputs[i]), &originals[i]);
  return map_tensors(result, [&](const Tensor& x) {
    // So may a result, and only this thread can see which copy that means.
    TensorImpl& own = impl(x);
    if (!own.requires_grad) return handle(own);
    if (!is_grad_enabled()) return detach(x);
    if (const auto input = untouched.find(&own); input != untouched.end()) return *input->second;

    const Edge edge(x);
    if (edge.node) {
      // It has the history but does not count as a view, so the caller can still change the result in place.
      TensorImpl& root = impl(outputs.emplace_back(detached_alias(own)));
      root.grad_fn = edge.node;
      root.output = edge.output;
      root.requires_grad = true;
    } else {
      outputs.push_back(edge.leaf);
    }
    return aliases.emplace_back(alias(own, own.shape, own.strides));
  });
}

void ReplicaGraph::drop_unused(std::vector<Tensor>& originals) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (impl(inputs[i]).references() == 1) inputs[i] = originals[i] = Tensor();
  }
  for (auto* tensors : {&inputs, &originals}) std::erase_if(*tensors, [](const Tensor& x) { return !x.defined(); });
}

}  // namespace sheaf::detail
