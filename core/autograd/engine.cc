// The backward pass. Gradients wait in a heap, ordered by their node's place in the forward pass. A node that comes
// to the top has heard from all its users, so the engine needs no first walk, no table of nodes and no recursion.

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "core/autograd/node.h"
#include "core/autograd/targets.h"
#include "core/base/axes.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace detail {
namespace {

/// Undoes the broadcasting, conversion and move that an op applied to its input.
Tensor conform(Tensor grad, const Edge& input, const char* op) {
  const Shape& shape = impl(grad).shape;
  if (shape != input.shape) {
    if (!broadcasts_to(input.shape, shape)) {
      fail("backward: {} gave a gradient of shape {} for an input of shape {}", op, shape, input.shape);
    }
    const int added = shape.size() - input.shape.size();
    Shape axes;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (axis < added || input.shape[axis - added] != shape[axis]) axes.push_back(axis);
    }
    grad = view(sum(grad, axes), input.shape);
  }
  if (impl(grad).dtype != input.dtype || impl(grad).device != input.device) grad = to(grad, input.device, input.dtype);
  return grad;
}

void add_into(Tensor& total, Tensor grad) {
  if (!grad.defined()) return;
  if (!total.defined()) {
    total = std::move(grad);
  } else if (!thread_context.grad_enabled && is_exclusive(impl(total))) {
    total.add_(grad);
  } else {
    total = add(total, grad);
  }
}

bool is_hooked(const Edge& edge) { return edge.leaf.defined() && !impl(edge.leaf).leaf->hooks.empty(); }

}  // namespace

class Engine {
 public:
  /// With `chosen`, gradients go there and not into leaves.
  Engine(BackwardOptions options, Targets* chosen)
      : retains_graph(options.retain_graph || options.create_graph),
        creates_graph(options.create_graph),
        targets(chosen) {
    waiting_.reserve(16);
    grads_.reserve(4);
  }

  /// `grad` may be undefined: the node is still visited, so that its leaves' hooks are counted.
  void send(const Edge& edge, Tensor grad) {
    if (targets != nullptr && !targets->lies_beyond(edge)) {
      if (Tensor* total = targets->find(edge)) add_into(*total, std::move(grad));
    } else if (edge.node) {
      // When many wait, large ones are summed as they come, or a loop over one tensor would hold a copy for each turn.
      if (waiting_.size() > 16 && grad.defined() && impl(grad).numel > 1024)
        add_into(shared_total(edge), std::exchange(grad, {}));
      waiting_.push_back({edge.node->order, edge.node.get(), sent_++, edge.output, std::move(grad)});
      std::push_heap(waiting_.begin(), waiting_.end());
    } else if (grad.defined() && impl(edge.leaf).requires_grad) {
      TensorImpl& leaf = impl(edge.leaf);
      // `Module::to` may have moved the leaf since the forward pass.
      if (leaf.device != edge.device || leaf.dtype != edge.dtype) grad = to(grad, leaf.device, leaf.dtype);
      accumulate(leaf, std::move(grad));
    }
  }

  void run() {
    Site& site = thread_context.site;
    const Override module(site.module, nullptr), rule(site.rule, nullptr);
    while (!waiting_.empty()) {
      Node& node = *waiting_.front().node;
      site.module = node.module;
      site.rule = node.name;
      const bool has_grad = collect(node);
      served_.assign(node.inputs.size(), 0);
      if (has_grad) {
        Backward pass(*this, node, grads_);
        node.backward(pass);
      }
      grads_.clear();
      if (has_grad && !retains_graph) node.free_saved();
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i].node && served_[i] == 0) send(node.inputs[i], {});
      }
      if (targets == nullptr && std::any_of(node.inputs.begin(), node.inputs.end(), is_hooked)) call_ready_hooks(node);
    }
  }

  /// `run` still sends the node an absent gradient, so that it is visited.
  Tensor& shared_total(const Edge& edge) { return shared_[{edge.node.get(), edge.output}]; }

  void mark_served(int input) { served_[static_cast<std::size_t>(input)] = 1; }

  const bool retains_graph, creates_graph;
  Targets* const targets;

 private:
  struct Waiting {
    std::uint64_t order;
    Node* node;  // Kept alive by the roots.
    std::uint64_t arrival;
    int output;
    Tensor grad;

    // One node's gradients come out together, in the order of arrival, so that their sum is repeatable.
    bool operator<(const Waiting& other) const {
      return std::tie(order, node, other.arrival) < std::tie(other.order, other.node, arrival);
    }
  };

  /// Sums the gradients that wait for `node` into `grads_`. False if all are absent.
  bool collect(const Node& node) {
    grads_.resize(static_cast<std::size_t>(node.outputs));
    bool has_grad = false;
    while (!waiting_.empty() && waiting_.front().node == &node) {
      std::pop_heap(waiting_.begin(), waiting_.end());
      Waiting& next = waiting_.back();
      has_grad = has_grad || next.grad.defined();
      add_into(grads_[static_cast<std::size_t>(next.output)], std::move(next.grad));
      waiting_.pop_back();
    }
    for (auto own = shared_.lower_bound({&node, 0}); own != shared_.end() && own->first.first == &node;
         own = shared_.erase(own)) {
      has_grad = true;
      add_into(grads_[static_cast<std::size_t>(own->first.second)], std::move(own->second));
    }
    for (int i = 0; targets != nullptr && i < node.outputs; ++i) {
      if (Tensor* total = targets->find(node, i)) *total = grads_[static_cast<std::size_t>(i)];
    }
    return has_grad;
  }

  /// Only hooks need to know a leaf's last use, so only a pass that meets one pays for counting the uses.
  void count_uses_from(const Node& current) {
    std::vector<const Node*> starts = {&current};
    for (const Waiting& entry : waiting_) starts.push_back(entry.node);
    for (const Node* node : with_ancestors(starts)) {
      for (const Edge& edge : node->inputs) {
        if (edge.leaf.defined()) ++uses_left_[&impl(edge.leaf)];
      }
    }
  }

  void call_ready_hooks(const Node& finished) {
    if (uses_left_.empty()) count_uses_from(finished);
    for (const Edge& edge : finished.inputs) {
      if (!is_hooked(edge) || --uses_left_[&impl(edge.leaf)] != 0) continue;
      const auto hooks = impl(edge.leaf).leaf->hooks;  // A hook may add another.
      for (const auto& weak : hooks) {
        if (const auto hook = weak.lock()) (*hook)(edge.leaf);
      }
    }
  }

  PoolVector<Waiting> waiting_;
  std::uint64_t sent_ = 0;
  /// Gradients that are summed before their node's turn, by node and output.
  using Place = std::pair<const Node*, int>;
  std::map<Place, Tensor, std::less<>, PoolAllocator<std::pair<const Place, Tensor>>> shared_;
  // For the node at work: its outputs' gradients, and which inputs it has given one.
  PoolVector<Tensor> grads_;
  PoolVector<char> served_;
  std::unordered_map<const TensorImpl*, int> uses_left_;
};

bool Backward::retains_graph() const { return engine_.retains_graph; }

bool Backward::creates_graph() const { return engine_.creates_graph; }

bool Backward::needs(int input) const {
  const Edge& edge = this->input(input);
  Targets* targets = engine_.targets;
  return targets == nullptr ? edge.is_needed() : targets->find(edge) != nullptr || targets->lies_beyond(edge);
}

void Backward::give(int input, Tensor grad) {
  const Edge& edge = this->input(input);
  if (!grad.defined() || !needs(input)) return;
  engine_.mark_served(input);
  engine_.send(edge, conform(std::move(grad), edge, node_.name));
}

Tensor* Backward::shared_total(int input) const {
  if (creates_graph()) return nullptr;
  const Edge& edge = this->input(input);
  Targets* targets = engine_.targets;
  const bool goes_on = targets == nullptr ? static_cast<bool>(edge.node) : targets->lies_beyond(edge);
  Tensor* total = goes_on ? &engine_.shared_total(edge) : (targets != nullptr ? targets->find(edge) : nullptr);
  if (total != nullptr && total->defined()) *total = exclusive(*total);
  return total;
}

void Backward::hand_over(int input, const Tensor& grad) {
  Tensor* total = shared_total(input);
  total != nullptr && !total->defined() ? void(*total = grad) : give(input, grad);
}

TensorImpl* Backward::writable_leaf(const Edge& edge) const {
  if (!edge.leaf.defined() || engine_.targets != nullptr || creates_graph()) return nullptr;
  TensorImpl& leaf = impl(edge.leaf);
  notify(&Observer::on_look, leaf);
  return leaf.requires_grad && leaf.device == edge.device && leaf.dtype == edge.dtype ? &leaf : nullptr;
}

namespace {

Tensor seed_for(const Tensor& root, const Tensor& gradient, bool keeps_history) {
  if (!root.requires_grad()) {
    fail("backward: the tensor does not require a gradient: no input did, or it was computed under NoGrad");
  }
  if (!gradient.defined()) {
    if (root.numel() == 1) return ones_like(root);
    fail("backward: a tensor of shape {} needs a gradient to start from; pass one, or use sum() or mean()",
         root.shape());
  }
  if (gradient.shape() != root.shape()) {
    fail("backward: the tensor has shape {} but its gradient has {}", root.shape(), gradient.shape());
  }
  // The pass may add to it before it has done reading it.
  const Tensor seed = keeps_history ? gradient : detach(gradient);
  return impl(seed).storage->is_gradient ? clone(seed) : seed;
}

void require_differentiable(const Node& top, const Targets* targets) {
  for (const Node* node : with_ancestors({&top}, targets != nullptr ? targets->earliest() : 0)) {
    if (node->is_differentiable() || (targets != nullptr && !targets->lies_beyond(node))) continue;
    fail("backward: create_graph cannot pass through {}, whose gradient has no gradient of its own; {}", node->name,
         node->name == std::string_view("DataParallel") ? "call grad() inside the module that it runs"
                                                        : "keep it out of what is differentiated twice");
  }
}

/// The pass starts from one node above all the roots, so that a root is no special case, even when it is a leaf.
void run_backward(std::span<const Tensor> roots, std::span<const Tensor> gradients, BackwardOptions options,
                  Targets* targets = nullptr) {
  if (!gradients.empty() && gradients.size() != roots.size())
    fail("backward: {} tensors but {} gradients", roots.size(), gradients.size());
  const GradMode mode(options.create_graph);
  // Each rule works in the types that its op did.
  const Override exact(thread_context.autocast, DType::f32);
  PoolVector<Tensor> seeds;
  for (std::size_t i = 0; i < roots.size(); ++i)
    seeds.push_back(seed_for(roots[i], gradients.empty() ? Tensor() : gradients[i], options.create_graph));
  const Tensor top = allocate({}, DType::f32, Device());
  Recording recording("backward", roots.size(), Differentiable{[&seeds](Backward& pass) {
                        for (std::size_t i = 0; i < seeds.size(); ++i)
                          pass.give(static_cast<int>(i), std::move(seeds[i]));
                      }});
  for (const Tensor& root : roots) recording.input(root);
  recording.output(top);

  if (targets != nullptr) targets->trace_from(*impl(top).grad_fn);
  if (options.create_graph) require_differentiable(*impl(top).grad_fn, targets);
  Engine engine(options, targets);
  engine.send(Edge(top), top);
  engine.run();
}

}  // namespace
}  // namespace detail

void backward(const std::vector<Tensor>& tensors, const std::vector<Tensor>& gradients, BackwardOptions options) {
  detail::run_backward(tensors, gradients, options);
}

void Tensor::backward(const Tensor& gradient, BackwardOptions options) const {
  detail::run_backward({this, 1}, {&gradient, 1}, options);
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  detail::Targets targets(inputs);
  detail::run_backward(outputs, options.grad_outputs, {options.retain_graph, options.create_graph}, &targets);
  const GradMode mode(options.create_graph);
  std::vector<Tensor> results;
  for (const Tensor& input : inputs) {
    const Tensor& total = *targets.find(detail::Edge(input));
    if (!total.defined() && !options.allow_unused) {
      detail::fail("grad: the outputs do not depend on input {}; pass {{.allow_unused = true}} if that is expected",
                   results.size());
    }
    // A gradient may be expanded, or be shared with another input or with a buffer that is used again.
    results.push_back(total.defined() ? detail::exclusive(total) : total);
  }
  return results;
}

}  // namespace sheaf
