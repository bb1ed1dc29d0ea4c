#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/tensor/impl.h"

namespace sheaf::detail {

/// Where a leaf's gradient collects.
struct Leaf : Counted {
  using Hook = std::function<void(const Tensor&)>;

  /// The contiguous buffer for the first gradient since the last `zero_grad`. It is the previous one, unless the user
  /// still holds that.
  const Tensor& fresh_buffer(const TensorImpl& owner);

  /// Held while the gradient changes, since backward passes on several threads may share a leaf.
  std::mutex mutex;
  /// Outlives `has_grad`, so that a steady step reuses one address.
  Tensor buffer;
  bool has_grad = false;
  /// The buffer is part of a flat bucket, and stays whoever else holds it.
  bool is_bucketed = false;
  std::vector<std::weak_ptr<const Hook>> hooks;
  /// The replica that it belongs to, if any.
  const Replica* replica = thread_context.replica;
  /// Set by a captured step, which has to notice when the leaf is gone.
  std::shared_ptr<void> lifetime;
};

/// Adds `grad`, which has the leaf's shape, type and device.
void accumulate(TensorImpl& leaf, Tensor grad);

}  // namespace sheaf::detail
