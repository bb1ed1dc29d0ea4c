#pragma once

// A size in a C++ program is a plain number, so one trace cannot tell which sizes follow the batch. Three traces at
// different batches can: a constant that is the same in all stays one, and a size that grows in step with the batch is
// worked out from an input's shape.

#include "nn/onnx/save/sketch.h"

namespace sheaf::detail {

struct TracedGraph {
  struct Port {
    std::string name;
    Wire wire;
    DType dtype;
    Shape shape;
  };

  std::unique_ptr<Sketch> sketch;
  std::int64_t batch;
  std::vector<Port> inputs = {}, outputs = {};
};

/// Whether they have the same nodes, if not the same constants.
bool are_alike(std::span<const TracedGraph> traces);

/// Takes three that are alike, or one whose sizes are all to stay.
OnnxGraph merge_traces(std::span<const TracedGraph> traces);

}  // namespace sheaf::detail
