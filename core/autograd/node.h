#pragma once

// The gradient graph. An op computes its result and then, if `wants_grad`, records its rule beside it:
//
//   if (wants_grad(x)) record("sqrt", y, {x}, [y = Saved(y)](Backward& pass) { pass.give(0, pass.grad() / ...); });
//
// A pass with `create_graph` runs the rules with recording on. It refuses one that is not marked `Differentiable`.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>

#include "core/autograd/leaf.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

class Engine;

using TensorRefs = std::initializer_list<std::reference_wrapper<const Tensor>>;

/// Whether an op on these tensors is to be recorded. Undefined ones count as absent.
bool wants_grad(const std::derived_from<Tensor> auto&... inputs) {
  return thread_context.grad_enabled && ((inputs.defined() && impl(inputs).requires_grad) || ...);
}

/// Leads from a node to one of its inputs: another node's output, a leaf, or nothing if no gradient is needed.
struct Edge {
  Edge() = default;
  explicit Edge(const Tensor& input);

  bool is_needed() const { return node || leaf.defined(); }

  Ref<Node> node;
  Tensor leaf;
  int output = 0;
  // What the input was like. The engine brings each gradient to this form.
  DType dtype{};
  Device device;
  Shape shape;
};

/// A tensor kept for the backward pass. It holds the memory but not the history, so it closes no cycle.
class Saved {
 public:
  Saved() = default;
  /// An undefined tensor stays undefined.
  explicit Saved(const Tensor& tensor);

 private:
  friend class Backward;
  Tensor tensor_;
  std::uint64_t version_ = 0;
};

/// The same for a tensor or a number.
struct SavedOperand {
  SavedOperand() = default;
  explicit SavedOperand(const Operand& x) : number(x.number()), tensor(x.tensor() ? Saved(*x.tensor()) : Saved()) {}

  Scalar number;
  Saved tensor;
};

/// For a backward pass whose forward pass has been replayed since it saved its tensors.
struct VersionShifts {
  /// By how much each storage's version had moved on when the last replay ended.
  std::unordered_map<const Storage*, std::uint64_t> of;
  /// The storages that passes have unpacked.
  std::unordered_set<const Storage*> needed;
};

/// What a gradient rule works with. Rules run without recording, unless the pass `creates_graph`.
class Backward {
 public:
  Backward(Engine& engine, Node& node, std::span<const Tensor> grads) : engine_(engine), node_(node), grads_(grads) {}

  /// The gradient of an output. Only a node with several outputs ever finds one absent.
  const Tensor& grad(int output = 0) const { return grads_[static_cast<std::size_t>(output)]; }
  std::span<const Tensor> grads() const { return grads_; }
  const Edge& input(int input) const;
  bool needs(int input) const;
  bool retains_graph() const;
  bool creates_graph() const;
  /// Throws if the tensor has changed since it was saved.
  const Tensor& unpack(const Saved& saved) const;
  Operand unpack(const SavedOperand& x) const {
    return x.tensor.tensor_.defined() ? Operand(unpack(x.tensor)) : x.number;
  }

  /// In a pass that creates a graph, these give saved values the history of an input or an output. In any other they
  /// return the values as they are. Undefined ones stay so.
  Tensor as_input(int input, const Tensor& values) const { return creates_graph() ? stand_in(input, values) : values; }
  Tensor as_output(int output, const Tensor& values) const;

  /// Gives the gradients by a pass through the op's definition in ordinary ops. That gets a stand-in for each input,
  /// which need only lead to the same slopes as the input itself, and returns the outputs. An input with an undefined
  /// stand-in is left out.
  using Definition = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
  void give_by_definition(std::vector<Tensor> stand_ins, const Definition& definition);

  /// For a linear op, whose rule has worked out `result` from the gradient with no history. The gradient of that is
  /// the op itself, which `again(pass, x)` applies.
  template <class Again>
  void give_adjoint(int input, const Tensor& result, const Again& again);

  /// Hands on an input's gradient. It is summed over broadcast axes and converted as needed. Undefined means none.
  void give(int input, Tensor grad);

  /// As `give`, but calls `write(out, add)` to produce it: in a leaf's own buffer, which saves a pass, or in a new
  /// one. `out` is contiguous and like the input; when `add` is true, `write` adds to what it holds.
  template <class Write>
  void produce(int input, Write write) {
    const Edge& edge = this->input(input);
    if (TensorImpl* leaf = writable_leaf(edge)) {
      Leaf& state = *leaf->leaf;
      const std::lock_guard lock(state.mutex);
      write(state.has_grad ? state.buffer : state.fresh_buffer(*leaf), state.has_grad);
      state.has_grad = true;
    } else if (needs(input)) {
      Tensor out = allocate(edge.shape, edge.dtype, edge.device);
      write(out, false);
      give(input, std::move(out));
    }
  }

  /// Whether `produce` would write straight into a leaf's gradient, and that is like the result.
  bool is_leaf_like_result(int input) const {
    const TensorImpl *leaf = writable_leaf(this->input(input)), &like = impl(grad());
    return leaf != nullptr && leaf->shape == like.shape && leaf->dtype == like.dtype && leaf->device == like.device;
  }

  /// As `produce`, for a `write(out)` that cannot add.
  template <class Write>
  void overwrite(int input, Write write) {
    produce(input, [&](const Tensor& out, bool add) {
      const Tensor own = add ? allocate(impl(out).shape, impl(out).dtype, impl(out).device) : out;
      write(own);
      if (add) out.add_(own);
    });
  }

  /// As `produce`, for a rule that reaches only a part of its input: `add(total, has_values)` adds to that part of a
  /// total that is otherwise zeros. All such uses of one input share one total, so that each costs no more than its
  /// part.
  template <class Add>
  void add_to_part(int input, Add add) {
    const auto write = [&](const Tensor& total, bool has_values) {
      add(has_values ? total : total.zero_(), has_values);
    };
    Tensor* total = shared_total(input);
    if (total == nullptr) return produce(input, write);
    const Edge& edge = this->input(input);
    const bool has_values = total->defined();
    if (!has_values) *total = allocate(edge.shape, edge.dtype, edge.device);
    write(*total, has_values);
  }
  /// The same in a rule that is `Differentiable`, with `again` as for `give_adjoint`.
  template <class Add, class Again>
  void add_to_part(int input, Add add, const Again& again) {
    if (!creates_graph()) return add_to_part(input, add);
    const Edge& edge = this->input(input);
    const Tensor total = allocate(edge.shape, edge.dtype, edge.device);
    {
      const Override unrecorded(thread_context.grad_enabled, false);
      add(total.zero_(), false);
    }
    give_adjoint(input, total, again);
  }

  /// As `give`, for a contiguous gradient like the input that the rule has done with. It may become that total.
  void hand_over(int input, const Tensor& grad);

 private:
  Tensor stand_in(int input, const Tensor& values) const;
  TensorImpl* writable_leaf(const Edge& edge) const;
  /// Where the input's gradient may be added to in place, if anywhere. It starts undefined.
  Tensor* shared_total(int input) const;

  Engine& engine_;
  Node& node_;
  std::span<const Tensor> grads_;
};

class Node : public Counted {
 public:
  explicit Node(const char* op) : name(op) {}
  virtual ~Node() = default;

  virtual void backward(Backward& pass) = 0;
  /// Frees what the rule holds. A rule that holds nothing stays usable, like the view of a parameter that is taken
  /// once, outside the training loop.
  virtual void free_saved() = 0;
  virtual bool is_differentiable() const = 0;

  const char* name;
  PoolVector<Edge> inputs;
  int outputs = 0;
  /// Greater than that of every node that this one depends on, and of every earlier node of its thread.
  std::uint64_t order = 0;
  /// The replica that recorded it, if any.
  const Replica* replica = thread_context.replica;
  /// The module that recorded it, if the Site names one.
  const char* module = thread_context.site.module;
  /// See `release`.
  Node* next_to_destroy = nullptr;
};

/// `grad` itself if nothing else can see it, and otherwise a copy: either way, one that may be changed or kept.
Tensor exclusive(const Tensor& grad);

/// `nodes` and all that they depend on, each once, but none whose order is under `earliest`.
std::vector<const Node*> with_ancestors(const std::vector<const Node*>& nodes, std::uint64_t earliest = 0);

[[noreturn]] void refuse_second_backward(const char* op);

/// Marks a rule that holds nothing worth freeing, so that it serves any number of passes.
template <class Rule>
struct Reusable : Rule {
  static constexpr bool is_reusable = true;
};
template <class Rule>
Reusable(Rule) -> Reusable<Rule>;

/// Marks a rule whose gradients have their whole history when the pass creates a graph.
template <class Rule>
struct Differentiable : Rule {
  static constexpr bool is_differentiable = true;
};
template <class Rule>
Differentiable(Rule) -> Differentiable<Rule>;

/// The rule of an op that only copies, converts or broadcasts.
struct PassThrough {
  static constexpr bool is_differentiable = true;
  void operator()(Backward& pass) const { pass.give(0, pass.grad()); }
};

template <class Rule>
class RuleNode final : public Node {
 public:
  RuleNode(const char* op, Rule&& rule) : Node(op), rule_(std::move(rule)) {}

  void backward(Backward& pass) override {
    if (!rule_) refuse_second_backward(name);
    (*rule_)(pass);
  }

  void free_saved() override {
    if constexpr (!std::is_trivially_destructible_v<Rule> && !requires { Rule::is_reusable; }) rule_.reset();
  }

  bool is_differentiable() const override {
    return requires { Rule::is_differentiable; };
  }

 private:
  std::optional<Rule> rule_;
};

/// A node under construction: add all its inputs, then its outputs.
class Recording {
 public:
  /// `op` must outlive the graph, as a literal does.
  template <class Rule>
  Recording(const char* op, std::size_t inputs, Rule rule) : node_(new RuleNode<Rule>(op, std::move(rule))) {
    node_->inputs.reserve(inputs);
  }

  void input(const Tensor& tensor) { node_->inputs.emplace_back(tensor); }
  void input(const Edge& edge) { node_->inputs.push_back(edge); }
  /// Gives a new tensor this history. One that is not floating point takes its number but no gradient.
  void output(const Tensor& tensor);

 private:
  Ref<Node> node_;
};

/// Records an op with a fixed number of outputs, or with one.
template <class Rule>
void record(const char* op, TensorRefs outputs, TensorRefs inputs, Rule rule) {
  Recording recording(op, inputs.size(), std::move(rule));
  for (const Tensor& input : inputs) recording.input(input);
  for (const Tensor& output : outputs) recording.output(output);
}

template <class Rule>
void record(const char* op, const Tensor& output, TensorRefs inputs, Rule rule) {
  record(op, TensorRefs{output}, inputs, std::move(rule));
}

template <class Again>
void Backward::give_adjoint(int input, const Tensor& result, const Again& again) {
  if (wants_grad(grad()))
    record(node_.name, result, {grad()},
           Differentiable{[again](Backward& pass) { pass.give(0, again(pass, pass.grad())); }});
  give(input, result);
}

}  // namespace sheaf::detail
