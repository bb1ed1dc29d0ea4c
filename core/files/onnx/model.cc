#include "core/files/onnx/model.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace sheaf::detail {

const StoredType* type_with_onnx_code(std::int64_t code) {
  const auto found = std::ranges::find(stored_types(), code, &StoredType::onnx_code);
  return found != stored_types().end() ? &*found : nullptr;
}

std::map<std::string, int> count_ops(const OnnxGraph& graph) {
  std::map<std::string, int> counts;
  for (const OnnxNode& node : graph.nodes) {
    ++counts[node.op];
    for (const auto& [name, subgraph] : node.subgraphs) {
      for (const auto& [op, count] : count_ops(*subgraph)) counts[op] += count;
    }
  }
  return counts;
}

std::string to_string(const OnnxPort& port) {
  const std::string type = port.type != nullptr ? fmt::format("{}", port.type->dtype) : "unknown type";
  if (!port.shape) return type + " of any shape";
  std::vector<std::string> sizes;
  for (const std::int64_t size : *port.shape) {
    const auto name = port.axis_names.find(static_cast<int>(sizes.size()));
    sizes.push_back(size >= 0 ? std::to_string(size) : (name != port.axis_names.end() ? name->second : "?"));
  }
  return fmt::format("{} [{}]", type, fmt::join(sizes, ", "));
}

}  // namespace sheaf::detail
