#pragma once

// An exporter spends many nodes on sizes: it takes shapes apart, and builds the arguments of the next Reshape. So the
// first run with inputs of some shapes works out, on the host, all that follows from those. That includes the choices
// of If and Loop. What is left is a plain list of steps, which later runs repeat with no wait for the device.

#include <deque>

#include "nn/onnx/load/operators.h"
#include "sheaf/nn/module.h"

namespace sheaf::detail {

using TensorList = PoolVector<Tensor>;

/// Null for an op that sheaf lacks. If and Loop have no `run`, since a plan unrolls them.
const Operator* find_operator(std::string_view name);

class GraphPlan {
 public:
  /// The weights stand for the initializers that have those names.
  struct Sources {
    const OnnxModel& model;
    std::span<const std::string> weight_names;
    std::span<const nn::Parameter> weights;
    Device device;
  };

  /// Runs the graph, sets `outputs`, and notes the steps.
  GraphPlan(const Sources& sources, const TensorList& inputs, TensorList& outputs);

  /// False for any inputs, if the first run chose a size or a branch by its data.
  bool suits(const TensorList& inputs, Device device) const;
  TensorList run(std::span<const nn::Parameter> weights, const TensorList& inputs) const;
  /// Whether it has the steps of `other`, and `factor` times the elements in all that comes of the inputs whose axis is
  /// not negative.
  bool is_multiple_of(const GraphPlan& other, std::int64_t factor, std::span<const int> axes) const;

 private:
  class Planner;

  /// Where a value is. The inputs are the first computed ones.
  struct Slot {
    enum class Kind : std::uint8_t { absent, known, weight, computed } kind = Kind::absent;
    std::size_t number = 0;
  };

  struct Step {
    const OnnxNode* node;
    const Operator* op;
    std::vector<Slot> inputs;
    std::size_t first_output, outputs;
    /// The computed values that no later step reads.
    std::vector<std::size_t> spent = {};
  };

  NodeInput input_at(Slot slot, std::span<const nn::Parameter> weights, const TensorList& computed) const;
  void run_step(const Step& step, Device device, std::span<const nn::Parameter> weights, const TensorList& computed,
                std::span<Tensor> outputs, FirstRun* first_run) const;
  TensorList results(std::span<const nn::Parameter> weights, const TensorList& computed, FirstRun* first_run) const;

  std::int64_t opset_;
  Device device_;
  std::vector<Shape> shapes_;
  mutable std::deque<KnownValue> known_;
  std::vector<Step> steps_;
  std::vector<Slot> outputs_;
  /// The elements of each computed value.
  std::vector<std::int64_t> sizes_;
  bool has_read_data_ = false;
};

}  // namespace sheaf::detail
