#include "cuda/staging.h"

#include <algorithm>
#include <cstring>

#include "cuda/gpu_state.h"

namespace sheaf::detail::cu {

void Staging::upload(cudaStream_t stream, void* to, const void* from, std::size_t bytes) {
  // The host fills one piece while the device drains the others.
  constexpr std::size_t piece_bytes = pages / 4 * page_bytes;
  const std::lock_guard lock(mutex_);
  if (!ring_) ring_ = make_pinned(pages * page_bytes);
  for (std::size_t done = 0; done < bytes; done += piece_bytes) {
    const std::size_t size = std::min(piece_bytes, bytes - done), first = claim((size + page_bytes - 1) / page_bytes);
    Page& page = pages_[first];
    if (!page.copied) page.copied = make_event();
    char* staged = static_cast<char*>(ring_.get()) + first * page_bytes;
    std::memcpy(staged, static_cast<const char*>(from) + done, size);
    check("copy to a GPU",
          cudaMemcpyAsync(static_cast<char*>(to) + done, staged, size, cudaMemcpyHostToDevice, stream));
    check("copy to a GPU", cudaEventRecord(page.copied.get(), stream));
    page.is_busy = true;
  }
}

// Every lap starts at page 0, so it meets the first page of an old copy, and waits for it, before any of the others.
std::size_t Staging::claim(std::size_t count) {
  const std::size_t first = next_ + count <= pages ? next_ : 0;
  for (std::size_t i = first; i < first + count; ++i) {
    if (pages_[i].is_busy) gpu_.wait("copy to a GPU", pages_[i].copied.get());
    pages_[i].is_busy = false;
  }
  next_ = first + count;
  return first;
}

}  // namespace sheaf::detail::cu
