#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <unordered_set>

#include "core/base/suggest.h"
#include "core/tensordict/tree.h"
#include "nn/modules/module_scope.h"
#include "nn/onnx/load/batches.h"
#include "sheaf/nn/onnx.h"

namespace sheaf {

using namespace detail;

/// What the copies and clones of an OnnxModule share.
class detail::LoadedGraph {
 public:
  TensorList run(std::span<const nn::Parameter> weights, const TensorList& inputs) const {
    const std::optional<OtherBatch> batch = OtherBatch::of(model.graph, inputs);
    if (!batch) return run_planned(weights, inputs);
    const auto run_once = [&](const TensorList& given) { return run_planned(weights, given); };
    if (takes_any_batch_ == Answer::unknown)
      takes_any_batch_ = batch->can_run_whole(inputs, std::cref(run_once)) ? Answer::yes : Answer::no;
    return takes_any_batch_ == Answer::yes ? run_once(inputs) : batch->run_in_parts(inputs, std::cref(run_once));
  }

  /// Without the initializers that have become weights.
  OnnxModel model;
  /// For each weight: its name in the file, and in the module.
  std::vector<std::string> weight_names, member_names;
  std::vector<bool> are_buffers;

 private:
  enum class Answer : std::uint8_t { unknown, yes, no };
  static constexpr std::size_t most_plans = 64;

  TensorList run_planned(std::span<const nn::Parameter> weights, const TensorList& inputs) const {
    const Device device = !weights.empty() ? weights[0].device() : (!inputs.empty() ? inputs[0].device() : Device());
    if (const auto plan = find_plan(inputs, device)) return plan->run(weights, inputs);
    TensorList outputs;
    auto plan =
        std::make_shared<const GraphPlan>(GraphPlan::Sources{model, weight_names, weights, device}, inputs, outputs);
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
  mutable std::atomic<Answer> takes_any_batch_ = Answer::unknown;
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

/// What a real initializer is for. A file does not say, so this goes by where it is used.
enum class Role : std::uint8_t { parameter, buffer, setting };

/// All inputs of these but the first are settings.
constexpr std::string_view ops_with_settings[] = {"Clip",   "OneHot",          "Pad",     "Pow",
                                                  "Resize", "RotaryEmbedding", "Upsample"};

std::map<std::string_view, Role> special_roles(const OnnxGraph& graph) {
  std::map<std::string_view, Role> roles;
  for (const OnnxNode& node : graph.nodes) {
    const bool has_settings = std::ranges::count(ops_with_settings, node.op) > 0;
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      if (has_settings) roles[node.inputs[i]] = Role::setting;
      if (node.op == "BatchNormalization" && i >= 3) roles[node.inputs[i]] = Role::buffer;
    }
  }
  return roles;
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
  auto roles = special_roles(graph->model.graph);
  std::unordered_set<std::string> taken;
  Dict constants;
  for (const auto& [name, value] : graph->model.graph.initializers) {
    // A lone number is an epsilon or a scale, and an infinity is part of a mask.
    if (!is_floating_point(value.dtype()) || value.dim() == 0 || roles[name] == Role::setting ||
        any(isinf(value)).item<bool>()) {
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
  const TensorList outputs = graph_->run(weights_, inputs);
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
  const TensorList outputs = graph_->run(weights_, inputs);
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
