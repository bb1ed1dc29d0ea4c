#pragma once

#include <vector>

#include "sheaf/value.h"

namespace sheaf::detail {

/// A replica's gradient graph, which is cut off from the caller's at both ends.
struct ReplicaGraph {
  /// On the worker: puts a new leaf in place of each tensor that needs a gradient, and lists those in `originals`.
  Value enter(const Value& shard, std::vector<Tensor>& originals);
  /// On the worker: puts a tensor with no history in place of each result that has one, and lists those in `aliases`.
  Value leave(const Value& result, const std::vector<Tensor>& originals, std::vector<Tensor>& aliases);
  /// Forgets the inputs that no op used. A TensorDict still holds the last call's results, and keeping them would
  /// chain each step's graph onto the one before.
  void drop_unused(std::vector<Tensor>& originals);

  /// The leaves, and where the results' gradients go in.
  std::vector<Tensor> inputs, outputs;
};

}  // namespace sheaf::detail
