#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/base/counted.h"
#include "sheaf/device.h"

namespace sheaf::detail {

/// A block of device memory that views share.
struct Storage : Counted {
  Storage(Device where, std::size_t size);
  /// Memory that is not from the cache, and that `owner` keeps alive: a user's, a mapped file, or a part of another
  /// storage that counts its changes by itself.
  Storage(Device where, void* first, std::size_t size, std::shared_ptr<void> owner);
  ~Storage();

  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// `submit` calls this for every write, which is how autograd and DataParallel see changes. Threads that write to
  /// different rows may lose a count, but not the change.
  void mark_changed() { version_.store(version() + 1, std::memory_order_relaxed); }
  /// True while someone can write to it unseen. Autograd then saves copies, and DataParallel always broadcasts.
  bool is_exposed() const { return exposures.load(std::memory_order_relaxed) != 0; }
  bool is_from_cache() const { return is_from_cache_; }
  /// Expires with this storage. Unlike a reference, it does not count as a view.
  std::weak_ptr<void> lifetime();
  /// Keeps this storage alive, and does not count as a view either.
  std::shared_ptr<void> hold();

  void* data;
  std::size_t bytes;
  Device device;
  /// How many of the references are from detached tensors.
  std::atomic<int> detached = 0;
  std::atomic<int> exposures = 0;
  /// These two tell a captured step of changes that no job shows. The first counts the leaves that have come to it, and
  /// the leaves and parameters that have left. The second is the XOR of the addresses of those that require a gradient.
  std::atomic<std::uint32_t> generation = 0;
  std::atomic<std::uintptr_t> trained_leaves = 0;
  /// A leaf has handed it out as its gradient.
  std::atomic<bool> is_gradient = false;
  /// Borrowed from an owner who forbids writes.
  bool is_read_only = false;

 private:
  bool is_from_cache_ = false;
  std::atomic<std::uint64_t> version_ = 0;
  std::shared_ptr<void> owner_;
};

/// Two storages can stand on the same memory only if one of them is borrowed.
inline bool may_overlap(const Storage& a, const Storage& b) { return &a == &b || a.is_exposed() || b.is_exposed(); }

inline void retain(Storage* storage) noexcept { storage->add_reference(); }
void release(Storage* storage) noexcept;

/// Defined by `cuda/`. The memory is aligned as the host pool's is, and queued work may still use it at its release.
void* allocate_on_gpu(Device device, std::size_t bytes);
void release_on_gpu(Device device, void* data) noexcept;

}  // namespace sheaf::detail
