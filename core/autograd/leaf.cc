#include "core/autograd/leaf.h"

#include "core/autograd/node.h"
#include "core/base/fail.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using detail::fail;
using detail::impl;
using detail::look_at;
using detail::TensorImpl;

void detail::release(Leaf* leaf) noexcept { delete leaf; }

const Tensor& detail::Leaf::fresh_buffer(const TensorImpl& owner) {
  const TensorImpl* old = TensorAccess::pointer(buffer);
  const bool fits = old != nullptr && old->dtype == owner.dtype && old->device == owner.device && !old->requires_grad;
  if (!fits || !(is_bucketed || is_exclusive(*old))) buffer = allocate(owner.shape, owner.dtype, owner.device);
  return buffer;
}

void detail::accumulate(TensorImpl& leaf, Tensor grad) {
  notify(&Observer::on_look, leaf);
  Leaf& state = *leaf.leaf;
  const std::lock_guard lock(state.mutex);
  if (thread_context.grad_enabled) {
    // The pass creates a graph.
    if (state.is_bucketed) fail("backward: a replica's gradients cannot have a history; use grad() with create_graph");
    state.buffer = state.has_grad ? state.buffer + grad : clone(grad);
  } else if (state.has_grad) {
    state.buffer.add_(grad);
  } else if (!state.buffer.defined() && is_exclusive(impl(grad)) && !impl(grad).requires_grad) {
    state.buffer = std::move(grad);
  } else {
    state.fresh_buffer(leaf).copy_(grad);
  }
  state.has_grad = true;
}

bool Tensor::requires_grad() const { return look_at(*this).requires_grad; }

bool Tensor::is_leaf() const { return !impl(*this).grad_fn; }

Tensor Tensor::requires_grad_(bool requires_grad) const {
  TensorImpl& self = look_at(*this);
  if (self.requires_grad == requires_grad) return *this;
  if (self.grad_fn) fail("requires_grad_: only a leaf can change, and this is the result of an op; use detach()");
  if (!is_floating_point(self.dtype)) fail("requires_grad_: only floating point has gradients, got {}", self.dtype);
  if (!self.leaf) {
    self.leaf = detail::Ref(new detail::Leaf);
    ++self.storage->generation;
  }
  self.set_requires_grad(requires_grad);
  return *this;
}

Tensor Tensor::grad() const {
  const auto& leaf = look_at(*this).leaf;
  if (!leaf || !leaf->has_grad) return {};
  impl(leaf->buffer).storage->is_gradient.store(true, std::memory_order_relaxed);
  return leaf->buffer;
}

void Tensor::set_grad(const Tensor& grad) const {
  TensorImpl& self = look_at(*this);
  if (!grad.defined()) {
    if (!self.leaf) return;
    self.leaf->has_grad = false;
    // The history of a gradient holds its leaf, so neither would ever be freed.
    if (const TensorImpl* old = detail::TensorAccess::pointer(self.leaf->buffer); old != nullptr && old->grad_fn)
      self.leaf->buffer = Tensor();
    return;
  }
  if (!self.leaf || self.grad_fn) fail("set_grad: the tensor is not a leaf that requires a gradient");
  if (grad.shape() != self.shape) fail("set_grad: the tensor has shape {}, the gradient {}", self.shape, grad.shape());
  const NoGrad no_grad;
  const std::lock_guard lock(self.leaf->mutex);
  self.leaf->fresh_buffer(self).copy_(grad);
  self.leaf->has_grad = true;
}

HookHandle on_grad_ready(const Tensor& leaf, std::function<void(const Tensor&)> hook) {
  const TensorImpl& self = impl(leaf);
  if (!self.requires_grad || self.grad_fn) fail("on_grad_ready: the tensor is not a leaf that requires a gradient");
  if (!hook) fail("on_grad_ready: the hook is empty");
  const auto handle = std::make_shared<const detail::Leaf::Hook>(std::move(hook));
  std::erase_if(self.leaf->hooks, [](const auto& old) { return old.expired(); });
  self.leaf->hooks.push_back(handle);
  return handle;
}

}  // namespace sheaf
