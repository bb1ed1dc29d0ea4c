#pragma once

// What `core` knows about running on a DataParallel worker.

#include <unordered_map>

#include "sheaf/tensor.h"

namespace sheaf::detail {

struct Replica {
  Device device;
  /// Its place among the replicas. Picks its random stream.
  int index = 0;
  /// Its share of `get_num_threads`.
  int threads = 1;
  /// This device's copy of each source parameter and buffer, by identity.
  std::unordered_map<const TensorImpl*, Tensor> copies;
};

/// The replica that this thread works for, or null.
extern constinit thread_local const Replica* current_replica;

}  // namespace sheaf::detail
