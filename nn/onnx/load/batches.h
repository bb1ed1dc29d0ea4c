#pragma once

// Most files fix their batch, usually at 1, and some leave that axis out. A graph may or may not have that size written
// into its nodes.

#include <functional>

#include "nn/onnx/load/plan.h"

namespace sheaf::detail {

/// How the inputs of a call differ from what the file declares.
class OtherBatch {
 public:
  using Run = std::function<TensorList(const TensorList&)>;

  /// Nothing if they do not. Throws if they differ in more than their batch.
  static std::optional<OtherBatch> of(const OnnxGraph& graph, const TensorList& inputs);

  /// The batch is on the same axes, whatever its size.
  bool has_layout_of(const OtherBatch& other) const {
    return axes_ == other.axes_ && file_lacks_axis_ == other.file_lacks_axis_;
  }
  /// Runs the graph on batches of its own size, and joins the results.
  TensorList run_in_parts(const TensorList& inputs, const Run& run) const;
  /// Whether the graph gives those same results for a whole batch at once. Each value on the way must grow in step with
  /// the batch, which rules out a sum over the rows, and the outputs must agree on random numbers.
  bool can_run_whole(const GraphPlan::Sources& sources, const TensorList& inputs) const;

 private:
  /// Where the batch is likely to be in an output of one part, or -1.
  int axis_in(const TensorList& outputs, std::size_t number, const TensorList& part) const;
  /// `count` rows from `first`. They wrap around, to fill the last part.
  TensorList rows_of(const TensorList& inputs, std::int64_t first, std::int64_t count) const;
  /// The rows from `first`, in the shapes that the file declares.
  TensorList part_of(const TensorList& inputs, std::int64_t first) const;

  /// For each input, or -1 for one that all rows share.
  PoolVector<int> axes_;
  std::int64_t given_ = 0, declared_ = 0;
  bool file_lacks_axis_ = false;
};

}  // namespace sheaf::detail
