#pragma once

// What a Tensor handle points to.

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/observers.h"
#include "core/tensor/counted.h"
#include "sheaf/tensor.h"

namespace sheaf {
class Generator;
}

namespace sheaf::detail {

class Node;
struct Leaf;
struct Storage;
void destroy(Node* node) noexcept;
void destroy(Storage* storage) noexcept;

/// A block of device memory that views share.
struct Storage : Counted {
  Storage(Device where, std::size_t size);
  /// Memory that is not from the cache, and that `owner` keeps alive: a user's, a mapped file, or a part of another
  /// storage that counts its changes by itself.
  Storage(Device where, void* first, std::size_t size, std::shared_ptr<void> owner);
  ~Storage();

  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// Every write calls this, which is how autograd and DataParallel see changes. Threads that write to different
  /// rows may lose a count, but not the change.
  void mark_changed() {
    version_.store(version() + 1, std::memory_order_relaxed);
    if (is_observed()) observe_write(*this);
  }

  /// True while someone can write to it unseen. Autograd then saves copies, and DataParallel always broadcasts.
  bool is_exposed() const { return exposures.load(std::memory_order_relaxed) != 0; }
  /// Expires with this storage. Unlike a reference, it does not count as a view.
  std::weak_ptr<void> lifetime();

  void* data;
  std::size_t bytes;
  Device device;
  /// How many of the references are from detached tensors.
  std::atomic<int> detached = 0;
  std::atomic<int> exposures = 0;
  /// How many tensors on it have come to require a gradient, which a captured step must notice.
  std::atomic<std::uint16_t> leaves_made = 0;
  /// Borrowed from an owner who forbids writes.
  bool is_read_only = false;

 private:
  bool is_from_cache_ = false;
  std::atomic<std::uint64_t> version_ = 0;
  std::shared_ptr<void> owner_;
};

/// Two storages can stand on the same memory only if one of them is borrowed.
inline bool may_overlap(const Storage& a, const Storage& b) { return &a == &b || a.is_exposed() || b.is_exposed(); }

struct TensorImpl : Counted {
  TensorImpl(Ref<Storage> memory, void* first, DType type, const Shape& sizes, const Shape& steps, bool detached);
  /// Contiguous, on all of `memory`.
  TensorImpl(Ref<Storage> memory, DType type, const Shape& sizes);
  ~TensorImpl();

  /// Works out `numel` and `is_contiguous` from the shape and strides.
  void measure();

  int rank() const { return shape.size(); }
  /// The address of the element that is `offset` after the first.
  void* at(std::int64_t offset) const {
    return static_cast<char*>(data) + offset * static_cast<std::int64_t>(element_size(dtype));
  }

  Ref<Storage> storage;
  void* data;
  std::int64_t numel = 1;
  Device device;
  DType dtype;
  bool is_contiguous = true;
  /// Made by `detach`, or a view of such a tensor: it has no part in the history of the others on its storage.
  bool is_detached;
  bool requires_grad = false;
  /// A view of a tensor that has a history, whether or not this one was recorded.
  bool views_history = false;
  /// How many DataParallels hold copies of this tensor.
  std::atomic<int> replications = 0;
  Shape shape, strides;

  /// The op that produced this tensor, and which of its outputs this is.
  Ref<Node> grad_fn;
  int output = 0;
  /// Present once a leaf has required a gradient.
  std::unique_ptr<Leaf> leaf;
};

struct TensorAccess {
  static TensorImpl* pointer(const Tensor& tensor) { return tensor.impl_; }
  /// Takes over one reference.
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
  static const Tensor& state(const Generator& generator);
};

[[noreturn]] void refuse_undefined();
[[noreturn]] void refuse_read_only(const char* op);
/// On a DataParallel worker, that device's copy of `source`. Elsewhere, `source`.
TensorImpl& local_copy(TensorImpl& source);

/// The way in to a tensor. Since every op comes through here, every op sees a replica's own parameters.
inline TensorImpl& impl(const Tensor& tensor) {
  TensorImpl* pointer = TensorAccess::pointer(tensor);
  if (pointer == nullptr) refuse_undefined();
  if (is_observed()) observe_use(*pointer);
  return pointer->replications.load(std::memory_order_relaxed) == 0 ? *pointer : local_copy(*pointer);
}

/// Another handle to `tensor`.
inline Tensor handle(TensorImpl& tensor) {
  tensor.add_reference();
  return TensorAccess::adopt(&tensor);
}

Shape contiguous_strides(const Shape& shape);

/// A new contiguous tensor, uninitialised.
Tensor allocate(const Shape& shape, DType dtype, Device device);

/// A tensor on `base`'s storage, starting `offset` elements after it, with no history.
Tensor alias(const TensorImpl& base, const Shape& shape, const Shape& strides, std::int64_t offset = 0);
/// `alias` of `length` positions along one axis.
Tensor alias_along(const TensorImpl& base, int axis, std::int64_t start, std::int64_t length, std::int64_t step = 1);
Tensor detached_alias(const TensorImpl& base);

/// True when nothing else can see this tensor or its memory, so that it can be overwritten or given away.
inline bool is_exclusive(const TensorImpl& tensor) {
  return tensor.references() == 1 && tensor.storage->references() == 1 && tensor.is_contiguous &&
         !tensor.storage->is_exposed();
}

/// Makes `tensor` itself, and so every handle to it, use the memory and type of `contents`. For `Module::to`.
void repoint(TensorImpl& tensor, const TensorImpl& contents);

}  // namespace sheaf::detail
