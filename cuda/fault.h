#pragma once

#include <cstdint>

namespace sheaf::detail::cu {

/// The first bad value that a GPU's kernels have met. It lies in pinned host memory, so checking it costs no copy.
struct Fault {
  /// Set by the one thread that may fill in the rest.
  unsigned claimed;
  std::int64_t position, size;
  /// As in a Bounds job, or null for a bad index.
  const char* message;
  std::int64_t note;
  /// Written last. Like `message`, it is a host address, which the device only carries.
  const char* op;
};

}  // namespace sheaf::detail::cu
