#include "core/tensor/impl.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/jobs/submit.h"
#include "core/tensor/replica.h"

namespace sheaf::detail {

TensorImpl::TensorImpl(Ref<Storage> memory, void* first, DType type, const Shape& sizes, const Shape& steps,
                       bool detached)
    : storage(std::move(memory)),
      data(first),
      device(storage->device),
      dtype(type),
      is_detached(detached),
      shape(sizes),
      strides(steps) {
  measure();
  if (is_detached) add_to_count(storage->detached, 1);
}

TensorImpl::TensorImpl(Ref<Storage> memory, DType type, const Shape& sizes)
    : storage(std::move(memory)),
      data(storage->data),
      device(storage->device),
      dtype(type),
      is_detached(false),
      shape(sizes),
      strides(sizes) {
  std::int64_t step = 1, count = 1;
  for (int axis = sizes.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(sizes[axis], 1);
    count *= sizes[axis];
  }
  numel = count;
}

// Out of line, so that dropping a handle which is not the last saves no registers.
[[gnu::noinline]] TensorImpl::~TensorImpl() {
  if (is_detached) add_to_count(storage->detached, -1);
  if (!leaf) return;
  if (!grad_fn) set_requires_grad(false);
  ++storage->generation;
}

void TensorImpl::set_requires_grad(bool wanted) {
  if (std::exchange(requires_grad, wanted) != wanted) storage->trained_leaves ^= reinterpret_cast<std::uintptr_t>(this);
}

void TensorImpl::measure() {
  std::int64_t count = 1;
  bool is_packed = true;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    is_packed &= shape[axis] == 1 || strides[axis] == count;
    count *= shape[axis];
  }
  numel = count;
  is_contiguous = is_packed || count == 0;
}

void retain(TensorImpl* impl) noexcept { impl->add_reference(); }

void release(TensorImpl* impl) noexcept {
  if (impl->drop_reference()) delete impl;
}

void refuse_read_only(const char* op) {
  fail("{}: the tensor stands on read-only memory; write to a clone(), or borrow a pointer that is not const", op);
}

TensorImpl& local_copy(TensorImpl& source) {
  const Replica* replica = thread_context.replica;
  if (replica == nullptr) return source;
  const auto found = replica->copies.find(&source);
  return found == replica->copies.end() ? source : *TensorAccess::pointer(found->second);
}

TensorImpl& look_at(const Tensor& tensor) {
  TensorImpl* pointer = TensorAccess::pointer(tensor);
  if (pointer == nullptr)
    fail(
        "a tensor is undefined: it was never assigned, was moved from, or is an absent gradient; test it with "
        "defined()");
  notify(&Observer::on_look, *pointer);
  return pointer->replications.load(std::memory_order_relaxed) == 0 ? *pointer : local_copy(*pointer);
}

void* lend(const TensorImpl& tensor, Use use) {
  submit(Lend{tensor.device, use, tensor.address(), tensor.dtype, tensor.shape, tensor.strides});
  return tensor.data;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Tensor allocate(const Shape& shape, DType dtype, Device device) {
  const auto bytes = static_cast<std::size_t>(shape.numel()) * element_size(dtype);
  return TensorAccess::adopt(new TensorImpl(Ref(new Storage(device, bytes)), dtype, shape));
}

Tensor place_in(void* memory, std::shared_ptr<void> owner, const Shape& shape, DType dtype, Device device) {
  const auto bytes = static_cast<std::size_t>(shape.numel()) * element_size(dtype);
  return TensorAccess::adopt(new TensorImpl(Ref(new Storage(device, memory, bytes, std::move(owner))), dtype, shape));
}

Tensor alias(const TensorImpl& base, const Shape& shape, const Shape& strides, std::int64_t offset) {
  // An empty view keeps its base's address, since its own may lie outside the storage.
  void* first = std::find(shape.begin(), shape.end(), 0) == shape.end() ? base.at(offset) : base.data;
  auto* view = new TensorImpl(base.storage, first, base.dtype, shape, strides, base.is_detached);
  view->views_history = base.grad_fn || base.views_history;
  return TensorAccess::adopt(view);
}

Tensor alias_along(const TensorImpl& base, int axis, std::int64_t start, std::int64_t length, std::int64_t step) {
  void* first = base.numel > 0 && length > 0 ? base.at(start * base.strides[axis]) : base.data;
  auto* view = new TensorImpl(base.storage, first, base.dtype, base.shape, base.strides, base.is_detached);
  view->views_history = base.grad_fn || base.views_history;
  view->shape[axis] = length;
  view->strides[axis] *= step;
  view->measure();
  return TensorAccess::adopt(view);
}

Tensor detached_alias(const TensorImpl& base) {
  return TensorAccess::adopt(new TensorImpl(base.storage, base.data, base.dtype, base.shape, base.strides, true));
}

void repoint(TensorImpl& tensor, const TensorImpl& contents) {
  if (tensor.is_detached) tensor.storage->detached.fetch_sub(1, std::memory_order_relaxed);
  tensor.is_detached = false;
  ++tensor.storage->generation;
  tensor.storage = contents.storage;
  tensor.data = contents.data;
  tensor.device = contents.device;
  tensor.dtype = contents.dtype;
  tensor.strides = contents.strides;
  tensor.is_contiguous = contents.is_contiguous;
}

}  // namespace sheaf::detail
