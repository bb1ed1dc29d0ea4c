#pragma once

// What a call that writes to several tensors has to see to, before it writes to any.

#include <utility>
#include <vector>

#include "sheaf/tensordict.h"

namespace sheaf::detail {

/// The memory of a TensorDict's tensors.
class Footprint {
 public:
  explicit Footprint(const TensorDict& td);

  /// `source`, or a copy of it if writing to the TensorDict could change it.
  Tensor safe(const Tensor& source) const;
  TensorDict safe(const TensorDict& source) const;

  /// Whether two keys are one tensor, and whether two tensors may share only some of their elements.
  bool has_ties = false, has_overlaps = false;

 private:
  /// Sorted by their starts. Each end is the furthest so far.
  PoolVector<std::pair<const void*, const void*>> extents_;
};

/// Throws if two keys of `td` are one tensor, and `values` differ between them. Only then does it wait for a device.
void require_ties_agree(const char* op, const TensorDict& td, const TensorDict& values);

}  // namespace sheaf::detail
