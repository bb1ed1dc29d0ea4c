#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cuda/allocator.h"
#include "cuda/fault.h"
#include "cuda/pinned.h"
#include "cuda/staging.h"
#include "sheaf/device.h"

namespace sheaf::detail::cu {

/// Work that may never finish, such as a collective. While a GPU has one, the host polls rather than blocks.
class Watched {
 public:
  /// If the work has failed, stops it. Throws once for each failure.
  virtual void check_progress() = 0;

 protected:
  ~Watched() = default;
};

/// What sheaf keeps for one device. Made on first use and never destroyed, since CUDA may be gone by then.
class Gpu {
 public:
  /// Throws for a device that does not exist.
  static Gpu& of(Device device);

  int index() const { return index_; }
  /// Enough blocks to fill the device a few times over. A kernel loops over any work beyond them.
  std::int64_t most_blocks() const { return std::int64_t{16} * multiprocessors_; }
  int major_version() const { return major_version_; }
  Allocator& allocator() { return allocator_; }
  Staging& staging() { return staging_; }
  PendingCopies& pending_copies() { return pending_copies_; }
  Fault* fault() const { return static_cast<Fault*>(fault_.get()); }

  bool owns(cudaStream_t stream);
  /// Makes later work on `later`, a stream of `other`, wait for what this GPU's `earlier` holds now.
  void order(cudaStream_t earlier, const Gpu& other, cudaStream_t later);
  /// Lets this GPU write straight to `other`, where the hardware can, so that copies do not pass through the host.
  void reach(const Gpu& other);

  /// These block the host. The device is current.
  void wait(const char* op, cudaStream_t stream);
  void wait(const char* op, cudaEvent_t event);
  /// Throws what a kernel has reported, once. It looks at all GPUs, since results cross between them and a
  /// DataParallel's user waits only for the first.
  static void throw_any_fault();
  /// What follows a wait that the user asked for: finished copies let go of their memory, and faults are thrown.
  void after_wait();

  void watch(Watched& work);
  void unwatch(Watched& work);
  /// Returns whether there is anything to watch.
  bool check_watched();

 private:
  explicit Gpu(int index);
  void throw_fault();

  int index_, multiprocessors_, major_version_;
  OwnedStream stream_;
  PinnedMemory fault_;
  Allocator allocator_;
  Staging staging_;
  PendingCopies pending_copies_;

  std::mutex mutex_;
  OwnedEvent marker_;
  std::vector<int> reached_;

  std::mutex watched_mutex_;
  std::vector<Watched*> watched_;
};

}  // namespace sheaf::detail::cu
