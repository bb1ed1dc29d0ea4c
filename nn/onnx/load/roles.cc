#include "nn/onnx/load/roles.h"

#include <algorithm>
#include <initializer_list>

#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

bool is_among(const OnnxNode& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

/// How far a value is from the graph's inputs. A raw one has at most been scaled, shifted, clipped or rearranged.
enum class Origin : std::uint8_t { no_input, raw, processed };

std::map<std::string_view, Origin> origins_in(const OnnxGraph& graph) {
  std::map<std::string_view, Origin> origins;
  for (const OnnxPort& port : graph.inputs) origins[port.name] = Origin::raw;
  for (const OnnxNode& node : graph.nodes) {
    Origin origin = Origin::no_input;
    int sources = 0;
    for (const std::string& name : node.inputs)
      origin = std::max(origin, origins[name]), sources += origins[name] != Origin::no_input ? 1 : 0;
    const bool keeps_raw =
        is_among(node, {"Concat", "Where"}) ||
        (sources == 1 && is_among(node, {"Cast", "Clip", "Div", "Flatten", "Identity", "Max", "Min", "Mul", "Reshape",
                                         "Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze"}));
    if (!node.subgraphs.empty() || (sources > 0 && !keeps_raw)) origin = Origin::processed;
    if (is_among(node, {"Shape", "Size"})) origin = Origin::no_input;
    for (const std::string& name : node.outputs) origins[name] = name.empty() ? Origin::no_input : origin;
  }
  return origins;
}

Role role_of_input(const OnnxNode& node, std::size_t input, Origin result) {
  const bool is_setting = is_among(node, {"ConstantOfShape", "Range"}) ||
                          (input > 0 && is_among(node, {"Clip", "Expand", "OneHot", "Pad", "Pow", "Reshape", "Resize",
                                                        "RotaryEmbedding", "Slice", "Tile", "Upsample"}));
  const bool is_bound = result != Origin::no_input && is_among(node, {"Equal", "Greater", "GreaterOrEqual", "Less",
                                                                      "LessOrEqual", "Max", "Min", "Where"});
  if (is_setting || is_bound) return Role::constant;
  const bool normalises_input = result == Origin::raw && is_among(node, {"Div", "Mul", "Sub"});
  return normalises_input || (node.op == "BatchNormalization" && input >= 3) ? Role::buffer : Role::parameter;
}

}  // namespace

std::map<std::string_view, Role> roles_in(const OnnxGraph& graph) {
  auto origins = origins_in(graph);
  std::map<std::string_view, Role> roles;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs.empty() || is_among(*node, {"Shape", "Size"})) continue;
    const Origin result = origins[node->outputs[0]];
    // What is only worked into a bound, say, is a bound too.
    const Role inherited =
        result == Origin::no_input && !node->outputs[0].empty() ? roles[node->outputs[0]] : Role::parameter;
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      const std::string& name = node->inputs[i];
      const Value* value = graph.initializers.find(name);
      const bool is_factor = value != nullptr && value->numel() == 1 && is_among(*node, {"Div", "Mul"});
      roles[name] = std::max({roles[name], inherited, is_factor ? Role::constant : role_of_input(*node, i, result)});
    }
  }
  for (const auto& [name, value] : graph.initializers) {
    // A lone number is an epsilon or a scale, and a hugely negative one is part of a mask.
    if (!is_floating_point(value.dtype()) || value.dim() == 0 || any(value <= -1e4).item<bool>())
      roles[name] = Role::constant;
  }
  return roles;
}

}  // namespace sheaf::detail
