#pragma once

// What a Tensor handle points to.

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/base/context.h"
#include "core/jobs/loop.h"
#include "sheaf/tensor.h"

namespace sheaf {
class Generator;
}

namespace sheaf::detail {

// Autograd's, which a tensor only carries.
class Node;
struct Leaf;
void retain(Node* node) noexcept;
void release(Node* node) noexcept;
void release(Leaf* leaf) noexcept;

struct TensorImpl : Counted {
  TensorImpl(Ref<Storage> memory, void* first, DType type, const Shape& sizes, const Shape& steps, bool detached);
  /// Contiguous, on all of `memory`.
  TensorImpl(Ref<Storage> memory, DType type, const Shape& sizes);
  ~TensorImpl();

  /// Works out `numel` and `is_contiguous` from the shape and strides.
  void measure();

  int rank() const { return shape.size(); }
  /// The element that is `offset` after the first.
  void* at(std::int64_t offset) const {
    return static_cast<char*>(data) + offset * static_cast<std::int64_t>(element_size(dtype));
  }

  std::int64_t bytes() const { return numel * static_cast<std::int64_t>(element_size(dtype)); }
  /// As an operand of a job.
  Address address() const { return {data, storage.get(), &shape}; }
  Address address(std::int64_t offset) const { return {at(offset), storage.get(), &shape}; }
  void add_to(Loop& loop) const { loop.add(address(), dtype, strides); }
  /// For a leaf.
  void set_requires_grad(bool wanted);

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
  Ref<Leaf> leaf;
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

[[noreturn]] void refuse_read_only(const char* op);
/// On a DataParallel worker, that device's copy of `source`. Elsewhere, `source`.
TensorImpl& local_copy(TensorImpl& source);

/// `impl`, for a caller that goes by the tensor's size or gradient. It tells the observers.
TensorImpl& look_at(const Tensor& tensor);

/// The way in to a tensor. Since every op comes through here, every op sees a replica's own parameters.
SHEAF_INLINE TensorImpl& impl(const Tensor& tensor) {
  TensorImpl* pointer = TensorAccess::pointer(tensor);
  // An empty tensor shapes an op's result, and yet is in no job.
  if (pointer == nullptr || pointer->numel == 0) [[unlikely]]
    return look_at(tensor);
  return pointer->replications.load(std::memory_order_relaxed) == 0 ? *pointer : local_copy(*pointer);
}

/// Null for an undefined tensor.
inline Address address_of(const Tensor& tensor) { return tensor.defined() ? impl(tensor).address() : Address(); }

/// The first element, for code that is no job: the host's, a user's kernel, MPI or NCCL. Call it for every such use.
void* lend(const TensorImpl& tensor, Use use);

/// Another handle to `tensor`.
inline Tensor handle(TensorImpl& tensor) {
  tensor.add_reference();
  return TensorAccess::adopt(&tensor);
}

Shape contiguous_strides(const Shape& shape);

/// A new contiguous tensor, uninitialised.
Tensor allocate(const Shape& shape, DType dtype, Device device);
/// The same in memory that `owner` keeps alive. It has a storage of its own, and so counts its own changes.
Tensor place_in(void* memory, std::shared_ptr<void> owner, const Shape& shape, DType dtype, Device device);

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
