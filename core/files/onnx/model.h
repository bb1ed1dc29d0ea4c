#pragma once

// What an ONNX file holds. onnx.proto3, in ONNX's sources, defines the format.

#include <map>
#include <memory>
#include <optional>

#include "core/files/array.h"

namespace sheaf::detail {

/// An input or an output of a graph.
struct OnnxPort {
  std::string name;
  /// Null if it is not stated, or is no tensor of a type that sheaf has.
  const StoredType* type = nullptr;
  /// A free axis has the size -1, and may have a name.
  std::optional<Shape> shape = {};
  std::map<int, std::string> axis_names = {};
};

struct OnnxGraph;

struct OnnxNode {
  /// It starts with its domain, unless that is ONNX's own.
  std::string op;
  /// An empty name stands for one that is left out.
  std::vector<std::string> inputs, outputs;
  /// Numbers, strings, tensors, and Lists of those.
  Dict attributes = {};
  std::map<std::string, std::shared_ptr<const OnnxGraph>> subgraphs = {};
  std::string name = {};
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;
  Dict initializers;
  /// Without those that have an initializer.
  std::vector<OnnxPort> inputs, outputs;
};

struct OnnxModel {
  OnnxGraph graph;
  std::int64_t opset = 0;
};

/// Null for a type that sheaf lacks.
const StoredType* type_with_onnx_code(std::int64_t code);

OnnxModel read_onnx(const std::string& path);
/// The file is replaced at once or not at all. The graph has no subgraphs.
void write_onnx(const OnnxModel& model, const std::string& path);

/// How often each op comes, in subgraphs too.
std::map<std::string, int> count_ops(const OnnxGraph& graph);
/// As in "f32 [batch, 48]".
std::string to_string(const OnnxPort& port);

}  // namespace sheaf::detail
