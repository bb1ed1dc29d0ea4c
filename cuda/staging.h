#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "cuda/handles.h"

namespace sheaf::detail::cu {

class Gpu;

/// A ring of pinned memory for uploads. A copy from pageable memory may wait for the stream; one from here never does,
/// so the host waits only when it is a whole ring ahead of the device.
class Staging {
 public:
  static constexpr std::size_t page_bytes = 4096, pages = 1024;

  explicit Staging(Gpu& gpu) : gpu_(gpu) {}

  /// `from` is done with on return. The device is current.
  void upload(cudaStream_t stream, void* to, const void* from, std::size_t bytes);

 private:
  struct Page {
    /// Follows the copy that starts at this page.
    OwnedEvent copied;
    bool is_busy = false;
  };

  std::size_t claim(std::size_t count);

  Gpu& gpu_;
  std::mutex mutex_;
  PinnedMemory ring_;
  std::array<Page, pages> pages_;
  std::size_t next_ = 0;
};

}  // namespace sheaf::detail::cu
