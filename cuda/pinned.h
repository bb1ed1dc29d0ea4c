#pragma once

// Pinned host memory for tensors, and the copies that may still be using it.

#include <deque>
#include <mutex>

#include "cuda/handles.h"

namespace sheaf::detail::cu {

/// Keeps the host's side of each of a GPU's non-blocking copies alive until that copy is done.
class PendingCopies {
 public:
  /// For the copy that `stream` holds last. The device is current.
  void add(cudaStream_t stream, std::shared_ptr<void> pinned);
  /// Lets go of the oldest, as far as they are done.
  void collect();

 private:
  struct Copy {
    OwnedEvent done;
    std::shared_ptr<void> pinned;
  };

  std::mutex mutex_;
  std::deque<Copy> copies_;
};

void empty_pinned_cache();

}  // namespace sheaf::detail::cu
