#include "nn/onnx/load/plan.h"

#include <algorithm>
#include <unordered_map>

#include "nn/onnx/unobserved.h"

namespace sheaf::detail {
namespace {

/// Counted with each round of a Loop.
constexpr std::int64_t most_nodes_run = 1'000'000;

/// These repeat what the inputs show, or choose only how to round or in what order to answer.
constexpr std::string_view idle_attributes[] = {
    "hidden_size", "kernel_shape",      "ratio",  "round_mode", "saturate",
    "seed",        "softmax_precision", "sorted", "stash_type", "storage_order"};

constexpr Operator control[] = {{"If", nullptr}, {"Loop", nullptr}};

/// Joins what a Loop gives in each round.
constexpr Operator stacking = {"Loop", SHEAF_OP(join_all(x.all(), 0, Parts::lack_axis))};

template <class Call>
void in_node(const OnnxNode& node, const Call& call) {
  with_context(call, [&](const char* cause) {
    const std::string& name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
    return fmt::format(R"({} (in the ONNX node "{}": {}))", cause, name, node.op);
  });
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  for (const auto table :
       {elementwise_operators(), shape_operators(), indexing_operators(), reduction_operators(), layer_operators(),
        window_operators(), resizing_operators(), recurrent_operators(), std::span<const Operator>(control)}) {
    if (const auto found = std::ranges::find(table, name, &Operator::name); found != table.end()) return &*found;
  }
  return nullptr;
}

class GraphPlan::Planner {
 public:
  Planner(GraphPlan& plan, const Sources& sources, TensorList inputs)
      : plan_(plan), sources_(sources), computed_(std::move(inputs)) {}

  TensorList run() {
    std::vector<Slot> inputs;
    for (std::size_t i = 0; i < computed_.size(); ++i) inputs.push_back({Slot::Kind::computed, i});
    plan_.outputs_ = run_graph(sources_.model.graph, inputs, nullptr);
    for (const Tensor& value : computed_) plan_.sizes_.push_back(value.defined() ? value.numel() : 0);
    mark_spent_values();
    return plan_.results(sources_.weights, computed_, &first_run_);
  }

  bool has_read_data() const { return first_run_.has_read_data; }

 private:
  /// A subgraph also sees the names of the graphs around it.
  struct Scope {
    Slot at(const std::string& name) const {
      if (name.empty()) return {};
      if (const auto found = slots.find(name); found != slots.end()) return found->second;
      if (outer == nullptr) fail(R"(nothing gives the value "{}")", name);
      return outer->at(name);
    }

    const Scope* outer;
    std::unordered_map<std::string_view, Slot> slots = {};
  };

  std::vector<Slot> run_graph(const OnnxGraph& graph, const std::vector<Slot>& inputs, const Scope* outer) {
    nodes_run_ +=
        std::ssize(graph.nodes) + std::ssize(graph.initializers) + std::ssize(graph.outputs) + std::ssize(inputs) + 1;
    if (nodes_run_ > most_nodes_run)
      fail("OnnxModule: the graph runs over {} nodes, with its loops unrolled", most_nodes_run);
    if (inputs.size() != graph.inputs.size())
      fail("a subgraph takes {} inputs, but gets {}", graph.inputs.size(), inputs.size());
    Scope scope = {outer};
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.slots[graph.inputs[i].name] = inputs[i];
    for (std::size_t i = 0; outer == nullptr && i < sources_.weights.size(); ++i)
      scope.slots[sources_.weight_names[i]] = {Slot::Kind::weight, i};
    for (const auto& [name, tensor] : graph.initializers) scope.slots[name] = add_known(tensor);
    for (const OnnxNode& node : graph.nodes) {
      std::vector<Slot> given;
      in_node(node, [&] {
        for (const std::string& name : node.inputs) given.push_back(scope.at(name));
      });
      const std::vector<Slot> results = node.op == "If" ? run_branch(node, given, scope)
                                        : node.op == "Loop"
                                            ? run_loop(node, given, scope)
                                            : run_node(node, *find_operator(node.op), given, node.outputs.size());
      for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i)
        scope.slots[node.outputs[i]] = results[i];
    }
    std::vector<Slot> outputs;
    for (const OnnxPort& port : graph.outputs) outputs.push_back(scope.at(port.name));
    return outputs;
  }

  std::vector<Slot> run_node(const OnnxNode& node, const Operator& op, const std::vector<Slot>& inputs,
                             std::size_t count) {
    const bool is_known = op.needs == Operator::Needs::shapes ||
                          (op.needs == Operator::Needs::values &&
                           std::ranges::all_of(inputs, [](Slot x) { return x.kind <= Slot::Kind::known; }));
    const Step step = {&node, &op, inputs, computed_.size(), std::max<std::size_t>(count, 1)};
    TensorList outputs(step.outputs);
    std::optional<Unobserved> unobserved;
    if (is_known) unobserved.emplace();
    first_run_.attributes_read.clear();
    plan_.run_step(step, is_known ? Device() : plan_.device_, sources_.weights, computed_, outputs, &first_run_);
    if (&op != &stacking) in_node(node, [&] { check_complete(node, outputs); });

    std::vector<Slot> slots;
    for (const Tensor& output : outputs) {
      slots.push_back(
          !output.defined() ? Slot() : (is_known ? add_known(output) : Slot{Slot::Kind::computed, computed_.size()}));
      if (!is_known) computed_.push_back(output);
    }
    if (!is_known) plan_.steps_.push_back(step);
    return slots;
  }

  /// An attribute that we pass over could change the answer.
  void check_complete(const OnnxNode& node, const TensorList& outputs) const {
    for (const Item& attribute : node.attributes) {
      if (!first_run_.attributes_read.contains(attribute.key) &&
          std::ranges::count(idle_attributes, attribute.key) == 0)
        fail(R"(sheaf cannot honour its attribute "{}")", attribute.key);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!outputs[i].defined() && !node.outputs[i].empty()) fail("sheaf cannot give its output {}", i);
    }
  }

  std::vector<Slot> run_branch(const OnnxNode& node, const std::vector<Slot>& inputs, const Scope& scope) {
    const bool holds = integer_in(node, inputs.empty() ? Slot() : inputs[0], {}) != 0;
    return run_graph(subgraph(node, holds ? "then_branch" : "else_branch"), {}, &scope);
  }

  /// The body takes the round's number, whether to go on, and the carried values. It gives the last two anew, and then
  /// values to be stacked.
  std::vector<Slot> run_loop(const OnnxNode& node, std::vector<Slot> state, const Scope& scope) {
    const OnnxGraph& body = subgraph(node, "body");
    if (state.size() < 2 || body.outputs.size() + 1 < state.size()) fail("a Loop has too few inputs or outputs");
    const std::int64_t rounds = integer_in(node, state[0], INT64_MAX);
    const bool has_condition = state[1].kind != Slot::Kind::absent;
    if (!has_condition) state[1] = add_number(true);
    std::vector<std::vector<Slot>> stacks(body.outputs.size() + 1 - state.size());
    for (std::int64_t round = 0; round < rounds && (!has_condition || integer_in(node, state[1], {}) != 0); ++round) {
      state[0] = add_number(round);
      const std::vector<Slot> results = run_graph(body, state, &scope);
      std::copy_n(results.begin(), state.size() - 1, state.begin() + 1);
      for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[state.size() - 1 + i]);
    }
    state.erase(state.begin(), state.begin() + 2);
    for (const std::vector<Slot>& parts : stacks) state.push_back(run_node(node, stacking, parts, 1)[0]);
    return state;
  }

  static const OnnxGraph& subgraph(const OnnxNode& node, const std::string& name) {
    if (!node.subgraphs.contains(name)) fail(R"(a node of {} lacks its "{}")", node.op, name);
    return *node.subgraphs.at(name);
  }

  std::int64_t integer_in(const OnnxNode& node, Slot slot, std::optional<std::int64_t> fallback) {
    if (slot.kind == Slot::Kind::absent && fallback) return *fallback;
    const NodeInput input[] = {plan_.input_at(slot, sources_.weights, computed_)};
    return NodeCall(node, plan_.opset_, plan_.device_, input, {}, &first_run_).integer(0);
  }

  Slot add_known(const Tensor& value) {
    plan_.known_.push_back({value});
    return {Slot::Kind::known, plan_.known_.size() - 1};
  }

  Slot add_number(auto number) {
    const Unobserved unobserved;
    return add_known(scalar(number));
  }

  void mark_spent_values() {
    std::vector<bool> is_needed(computed_.size());
    const auto is_last_use = [&](Slot slot) {
      if (slot.kind != Slot::Kind::computed || is_needed[slot.number]) return false;
      return bool(is_needed[slot.number] = true);
    };
    for (const Slot slot : plan_.outputs_) is_last_use(slot);
    for (auto step = plan_.steps_.rbegin(); step != plan_.steps_.rend(); ++step) {
      for (const Slot slot : step->inputs) {
        if (is_last_use(slot)) step->spent.push_back(slot.number);
      }
    }
  }

  GraphPlan& plan_;
  const Sources& sources_;
  TensorList computed_;
  FirstRun first_run_;
  std::int64_t nodes_run_ = 0;
};

GraphPlan::GraphPlan(const Sources& sources, const TensorList& inputs, TensorList& outputs)
    : opset_(sources.model.opset), device_(sources.device) {
  for (const Tensor& input : inputs) shapes_.push_back(input.shape());
  Planner planner(*this, sources, inputs);
  outputs = planner.run();
  has_read_data_ = planner.has_read_data();
}

bool GraphPlan::suits(const TensorList& inputs, Device device) const {
  return !has_read_data_ && device == device_ && std::ranges::equal(shapes_, inputs, {}, {}, &Tensor::shape);
}

TensorList GraphPlan::run(std::span<const nn::Parameter> weights, const TensorList& inputs) const {
  TensorList computed(sizes_.size());
  std::ranges::copy(inputs, computed.begin());
  for (const Step& step : steps_) {
    run_step(step, device_, weights, computed, std::span(computed).subspan(step.first_output, step.outputs), nullptr);
    for (const std::size_t number : step.spent) computed[number] = {};
  }
  return results(weights, computed, nullptr);
}

bool GraphPlan::is_multiple_of(const GraphPlan& other, std::int64_t factor, std::span<const int> axes) const {
  if (has_read_data_ || !std::ranges::equal(steps_, other.steps_, {}, &Step::node, &Step::node)) return false;
  std::vector<bool> has_rows(sizes_.size());
  for (std::size_t i = 0; i < axes.size(); ++i) has_rows[i] = axes[i] >= 0;
  for (const Step& step : steps_) {
    if (std::ranges::none_of(step.inputs, [&](Slot x) { return x.kind == Slot::Kind::computed && has_rows[x.number]; }))
      continue;
    for (std::size_t i = step.first_output; i < step.first_output + step.outputs; ++i) {
      has_rows[i] = true;
      if (sizes_[i] != factor * other.sizes_[i]) return false;
    }
  }
  return true;
}

NodeInput GraphPlan::input_at(Slot slot, std::span<const nn::Parameter> weights, const TensorList& computed) const {
  switch (slot.kind) {
    case Slot::Kind::known: return {nullptr, &known_[slot.number]};
    case Slot::Kind::weight: return {&weights[slot.number]};
    case Slot::Kind::computed: return {&computed[slot.number]};
    default: return {};
  }
}

void GraphPlan::run_step(const Step& step, Device device, std::span<const nn::Parameter> weights,
                         const TensorList& computed, std::span<Tensor> outputs, FirstRun* first_run) const {
  PoolVector<NodeInput> inputs(step.inputs.size());
  std::ranges::transform(step.inputs, inputs.begin(), [&](Slot slot) { return input_at(slot, weights, computed); });
  in_node(*step.node, [&] { outputs[0] = step.op->run({*step.node, opset_, device, inputs, outputs, first_run}); });
}

TensorList GraphPlan::results(std::span<const nn::Parameter> weights, const TensorList& computed,
                              FirstRun* first_run) const {
  static const OnnxNode no_node;
  TensorList outputs;
  outputs.reserve(outputs_.size());
  for (const Slot slot : outputs_) {
    const NodeInput input[] = {input_at(slot, weights, computed)};
    const Tensor value = NodeCall(no_node, opset_, device_, input, {}, first_run)[0];
    // The caller may write to it.
    outputs.push_back(slot.kind == Slot::Kind::computed ? value : clone(value));
  }
  return outputs;
}

}  // namespace sheaf::detail
