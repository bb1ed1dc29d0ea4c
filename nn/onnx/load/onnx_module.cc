#include <fmt/ranges.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_set>

#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "nn/modules/module_scope.h"
#include "nn/onnx/load/batches.h"
#include "nn/onnx/load/roles.h"
#include "sheaf/nn/onnx.h"

namespace sheaf {

using namespace detail;

/// What the copies and clones of an OnnxModule share.
class detail::LoadedGraph {
 public:
  TensorList run(std::span<const nn::Parameter> weights, TensorList inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) convert(inputs[i], model.graph.inputs[i], weights);
    const std::optional<OtherBatch> batch = OtherBatch::of(model.graph, inputs);
    const auto run_once = [&](const TensorList& given) { return run_planned(weights, given); };
    return !batch || runs_whole(*batch, weights, inputs) ? run_once(inputs)
                                                         : batch->run_in_parts(inputs, std::cref(run_once));
  }

  /// Without the initializers that have become weights.
  OnnxModel model;
  /// For each weight: its name in the file, and in the module.
  std::vector<std::string> weight_names, member_names;
  std::vector<bool> are_buffers;

 private:
  static constexpr std::size_t most_plans = 64;

  /// An op would otherwise go by the type that it gets, and so divide pixels as integers.
  static void convert(Tensor& input, const OnnxPort& port, std::span<const nn::Parameter> weights) {
    const DType given = input.dtype(), declared = port.type->dtype;
    // The module may have been converted.
    if (given == declared || (!weights.empty() && given == weights[0].dtype() && is_floating_point(declared))) return;
    if (!is_floating_point(declared) && (is_floating_point(given) || element_size(given) >= element_size(declared)))
      fail(R"(OnnxModule: "{}" is {}, but the file declares {}; convert it with to())", port.name, given,
           to_string(port));
    input = to(input, declared);
  }

  GraphPlan::Sources sources_for(std::span<const nn::Parameter> weights, const TensorList& inputs) const {
    return {model, weight_names, weights,
            !weights.empty() ? weights[0].device() : (!inputs.empty() ? inputs[0].device() : Device())};
  }

  bool runs_whole(const OtherBatch& batch, std::span<const nn::Parameter> weights, const TensorList& inputs) const {
    // A trial on the wrong device would fail, and be taken for an answer.
    const GraphPlan::Sources sources = sources_for(weights, inputs);
    if (std::ranges::any_of(inputs, [&](const Tensor& x) { return x.device() != sources.device && x.dim() > 0; }))
      return false;
    const std::lock_guard lock(mutex_);
    for (const auto& [tried, verdict] : trials_) {
      if (tried.has_layout_of(batch)) return verdict;
    }
    return trials_.emplace_back(batch, batch.can_run_whole(sources, inputs)).second;
  }

  TensorList run_planned(std::span<const nn::Parameter> weights, const TensorList& inputs) const {
    const GraphPlan::Sources sources = sources_for(weights, inputs);
    const Device device = sources.device;
    if (const auto plan = find_plan(inputs, device)) return plan->run(weights, inputs);
    TensorList outputs;
    auto plan = std::make_shared<const GraphPlan>(sources, inputs, outputs);
    const std::lock_guard lock(mutex_);
    if (plan->suits(inputs, device)) plans_.push_front(std::move(plan));
    if (plans_.size() > most_plans) plans_.pop_back();
    return outputs;
  }

  std::shared_ptr<const GraphPlan> find_plan(const TensorList& inputs, Device device) const {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(plans_, [&](const auto& plan) { return plan->suits(inputs, device); });
    if (found == plans_.end()) return nullptr;
    plans_.splice(plans_.begin(), plans_, found);
    return plans_.front();
  }

  mutable std::mutex mutex_;
  /// The one used last comes first.
  mutable std::list<std::shared_ptr<const GraphPlan>> plans_;
  mutable std::vector<std::pair<OtherBatch, bool>> trials_;
};

namespace {

void check_model(const OnnxModel& model) {
  std::vector<std::string> missing;
  for (const auto& [op, count] : count_ops(model.graph)) {
    if (find_operator(op) == nullptr) missing.push_back(op);
  }
  if (!missing.empty()) fail("sheaf lacks these of its ops: {}", fmt::to_string(fmt::join(missing, ", ")));
  if (model.opset < 9)
    fail("it has opset {}, and sheaf reads 9 and later; raise it with onnx.version_converter", model.opset);
  for (const OnnxPort& port : model.graph.inputs) {
    if (port.type == nullptr) fail(R"(its input "{}" is no tensor of a type that sheaf has)", port.name);
  }
  std::unordered_set<std::string_view> given = {""};
  const auto require = [&](const std::string& name) {
    if (!given.contains(name)) fail(R"(it is damaged: nothing gives the value "{}" before it is used)", name);
  };
  for (const OnnxPort& port : model.graph.inputs) given.insert(port.name);
  for (const Item& item : model.graph.initializers) given.insert(item.key);
  for (const OnnxNode& node : model.graph.nodes) {
    std::ranges::for_each(node.inputs, require);
    given.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const OnnxPort& port : model.graph.outputs) require(port.name);
}

Keys keys_of(const std::vector<OnnxPort>& ports) {
  Keys keys;
  for (const OnnxPort& port : ports) keys.emplace_back(port.name);
  return keys;
}

}  // namespace

namespace nn {

OnnxModule load_onnx(const FilePath& path) {
  const auto graph = std::make_shared<LoadedGraph>();
  with_path("load_onnx", path.string(), [&] { check_model(graph->model = read_onnx(path.string())); });

  OnnxModule module;
  auto roles = roles_in(graph->model.graph);
  std::unordered_set<std::string> taken;
  Dict constants;
  for (const auto& [name, value] : graph->model.graph.initializers) {
    if (roles[name] == Role::constant) {
      constants.set(name, value);
      continue;
    }
    std::string member = name;
    std::ranges::replace(member, '/', '.');
    if (!taken.insert(member).second) taken.insert(member += fmt::format("_{}", taken.size()));
    graph->weight_names.push_back(name);
    graph->member_names.push_back(member);
    graph->are_buffers.push_back(roles[name] == Role::buffer);
    module.weights_.emplace_back(value, roles[name] == Role::parameter);
  }
  graph->model.graph.initializers = std::move(constants);
  module.graph_ = graph;
  return module;
}

Keys OnnxModule::in_keys() const { return keys_of(graph_->model.graph.inputs); }
Keys OnnxModule::out_keys() const { return keys_of(graph_->model.graph.outputs); }

void OnnxModule::forward(TensorDict& td) const {
  const ModuleScope scope(*this);
  const OnnxGraph& graph = graph_->model.graph;
  TensorList inputs;
  for (const OnnxPort& port : graph.inputs)
    inputs.push_back(at_key(Trail() / port.name, [&] { return entry_at("OnnxModule", td, port.name).as<Tensor>(); }));
  const TensorList outputs = graph_->run(weights_, std::move(inputs));
  // All are checked before any is written.
  for (std::size_t i = 1; i < outputs.size(); ++i) check_entry("OnnxModule", td, graph.outputs[i].name, outputs[i]);
  for (std::size_t i = 0; i < outputs.size(); ++i) insert_entry("OnnxModule", td, graph.outputs[i].name, outputs[i]);
}

// Plain tensors need no TensorDict.
Value OnnxModule::bind_and_run(std::span<Argument> arguments) const {
  TensorList inputs;
  for (const Argument& argument : arguments) {
    if (!argument.name && argument.value.is<Tensor>()) inputs.push_back(argument.value);
  }
  if (inputs.size() != arguments.size() || inputs.size() != graph_->model.graph.inputs.size())
    return KeyedModule::bind_and_run(arguments);
  const ModuleScope scope(*this);
  const TensorList outputs = graph_->run(weights_, std::move(inputs));
  if (outputs.size() == 1) return outputs[0];
  Tuple results;
  for (const Tensor& output : outputs) results.push_back(output);
  return results;
}

void OnnxModule::members(Members& member) {
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const std::string& name = graph_->member_names[i];
    graph_->are_buffers[i] ? member(name, static_cast<Tensor&>(weights_[i])) : member(name, weights_[i]);
  }
}

std::string OnnxModule::describe() const {
  return fmt::format("OnnxModule({} -> {})", quoted_list(in_keys()), quoted_list(out_keys()));
}

}  // namespace nn
}  // namespace sheaf
