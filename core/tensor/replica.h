#pragma once

// What `core` knows about running on a DataParallel worker.

#include <unordered_map>

#include "sheaf/tensor.h"

namespace sheaf::detail {

struct Replica {
  Device device;
  /// Its place among the replicas. Picks its random stream.
  int index = 0;
  /// This device's copy of each source parameter and buffer, by identity.
  std::unordered_map<const TensorImpl*, Tensor> copies;
};

}  // namespace sheaf::detail
