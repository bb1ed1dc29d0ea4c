#include "core/autograd/node.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/fail.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/ops/copy.h"

namespace sheaf {
namespace detail {

Edge::Edge(const Tensor& input) {
  if (!input.defined()) return;
  TensorImpl& tensor = impl(input);
  dtype = tensor.dtype;
  device = tensor.device;
  shape = tensor.shape;
  if (tensor.grad_fn) {
    node = tensor.grad_fn;
    output = tensor.output;
  } else if (tensor.requires_grad) {
    notify(&Observer::on_look, tensor);
    leaf = handle(tensor);
  }
  // Replicas run their backward passes at once, so they cannot share a piece of history.
  const Replica* replica = thread_context.replica;
  if (replica != nullptr && is_needed() && (node ? node->replica : tensor.leaf->replica) != replica) {
    fail(
        "a replica used a tensor of shape {} that needs a gradient and comes from outside; make it an input, or a "
        "parameter or buffer of the module",
        shape);
  }
}

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  tensor_ = detached_alias(impl(tensor));
  if (impl(tensor).storage->is_exposed()) tensor_ = clone(tensor_);
  version_ = impl(tensor_).storage->version();
}

const Tensor& Backward::unpack(const Saved& saved) const {
  if (!saved.tensor_.defined()) return saved.tensor_;
  const Storage* storage = impl(saved.tensor_).storage.get();
  std::uint64_t shift = 0;
  if (VersionShifts* shifts = thread_context.shifts) shift = shifts->of[*shifts->needed.insert(storage).first];
  if (storage->version() != saved.version_ + shift) {
    fail(
        "backward: a tensor of shape {} that {} saved for its gradient has been changed in place since; change a "
        "clone(), or change it after backward",
        saved.tensor_.shape(), node_.name);
  }
  return saved.tensor_;
}

const Edge& Backward::input(int input) const { return node_.inputs[static_cast<std::size_t>(input)]; }

Tensor Backward::stand_in(int input, const Tensor& values) const {
  if (!values.defined() || !this->input(input).is_needed()) return values;
  // A node of its own lets `grad` tell this input from another that is the same tensor.
  Tensor result = detach(values);
  Recording recording(node_.name, 1, PassThrough());
  recording.input(this->input(input));
  recording.output(result);
  return result;
}

Tensor Backward::as_output(int output, const Tensor& values) const {
  if (!creates_graph() || !values.defined()) return values;
  Tensor result = detach(values);
  TensorImpl& own = impl(result);
  retain(&node_);
  own.grad_fn = Ref(&node_);
  own.output = output;
  own.requires_grad = true;
  return result;
}

void Backward::give_by_definition(std::vector<Tensor> stand_ins, const Definition& definition) {
  std::vector<Tensor> wanted, roots;
  std::vector<int> numbers;
  GradOptions options = {.allow_unused = true, .create_graph = creates_graph()};
  const GradMode recorded(true);
  for (int input = 0; Tensor & x : stand_ins) {
    if (creates_graph() || needs(input)) x = stand_in(input, x);
    if (x.defined() && needs(input)) {
      wanted.push_back(x);
      numbers.push_back(input);
    }
    ++input;
  }
  if (wanted.empty()) return;
  for (int output = 0; const Tensor& y : definition(stand_ins)) {
    if (const Tensor& seed = grad(output++); seed.defined() && y.requires_grad()) {
      roots.push_back(y);
      options.grad_outputs.push_back(seed);
    }
  }
  std::vector<Tensor> slopes = sheaf::grad(roots, wanted, options);
  const GradMode as_before(creates_graph());
  for (std::size_t i = 0; i < slopes.size(); ++i)
    give(numbers[i], slopes[i].defined() ? std::move(slopes[i]) : zeros_like(wanted[i]));
}

void Recording::output(const Tensor& tensor) {
  if (node_->outputs == 0) {
    // A Lamport clock: it orders the graph with no counter shared between threads.
    static constinit thread_local std::uint64_t clock = 0;
    for (const Edge& edge : node_->inputs) {
      if (edge.node) clock = std::max(clock, edge.node->order);
    }
    node_->order = ++clock;
  }
  TensorImpl& result = impl(tensor);
  const int number = node_->outputs++;
  if (!is_floating_point(result.dtype)) return;
  result.grad_fn = node_;
  result.output = number;
  result.requires_grad = true;
}

Tensor exclusive(const Tensor& grad) { return is_exclusive(impl(grad)) ? grad : clone(grad); }

std::vector<const Node*> with_ancestors(const std::vector<const Node*>& nodes, std::uint64_t earliest) {
  std::vector<const Node*> found;
  std::unordered_set<const Node*> seen = {nullptr};
  std::ranges::copy_if(nodes, std::back_inserter(found), [&](const Node* node) { return seen.insert(node).second; });
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const Edge& edge : found[next]->inputs) {
      if (edge.node && edge.node->order >= earliest && seen.insert(edge.node.get()).second)
        found.push_back(edge.node.get());
    }
  }
  return found;
}

void retain(Node* node) noexcept { node->add_reference(); }

// Deleting a node drops its inputs, which would recurse as deep as the graph is long. So only the outermost call
// deletes, and the inner ones add to its list.
void release(Node* node) noexcept {
  if (!node->drop_reference()) return;
  static constinit thread_local Node* pending = nullptr;
  static constinit thread_local bool is_destroying = false;
  node->next_to_destroy = std::exchange(pending, node);
  if (is_destroying) return;
  is_destroying = true;
  while (pending != nullptr) delete std::exchange(pending, pending->next_to_destroy);
  is_destroying = false;
}

void refuse_second_backward(const char* op) {
  fail(
      "backward: an earlier pass has freed what {} saved; run the forward pass again, or give the earlier one "
      "{{.retain_graph = true}}",
      op);
}

}  // namespace detail

bool is_grad_enabled() { return detail::thread_context.grad_enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(detail::thread_context.grad_enabled, enabled)) {}

GradMode::~GradMode() { detail::thread_context.grad_enabled = previous_; }

Tensor detach(const Tensor& x) { return detail::detached_alias(detail::impl(x)); }

}  // namespace sheaf
