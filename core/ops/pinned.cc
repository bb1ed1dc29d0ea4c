// Pinned memory, and the copies that do not wait for it.

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

Tensor allocate_pinned_like(const TensorImpl& model, Device device) {
  const std::shared_ptr<void> memory = allocate_pinned(static_cast<std::size_t>(model.bytes()));
  return place_in(memory.get(), memory, model.shape, model.dtype, device);
}

Tensor as_copy_of(const char* op, Tensor result, const Tensor& x) {
  if (wants_grad(x)) record(op, result, {x}, PassThrough());
  return result;
}

bool can_queue(const TensorImpl& to, const TensorImpl& from) {
  const TensorImpl& host = to.device.is_cpu() ? to : from;
  return to.device.is_cpu() != from.device.is_cpu() && to.numel > 0 && host.is_contiguous &&
         is_pinned_memory(host.data);
}

/// The host's side travels as it is, so the GPU does any converting, packing and broadcasting.
void queue_elements(const TensorImpl& to, const TensorImpl& from) {
  const bool is_upload = to.device.is_cuda();
  const TensorImpl &host = is_upload ? from : to, &gpu = is_upload ? to : from;
  const bool is_alike = gpu.is_contiguous && gpu.dtype == host.dtype && gpu.numel == host.numel;
  const Tensor wire = is_alike ? detached_alias(gpu) : allocate(host.shape, host.dtype, gpu.device);
  if (!is_alike && !is_upload) copy_elements(impl(wire), from);
  const Address near = host.address(), far = address_of(wire);
  submit(Transfer{gpu.device, is_upload ? far : near, is_upload ? near : far, host.bytes(), true});
  if (!is_alike && is_upload) copy_elements(to, impl(wire));
}

}  // namespace

bool is_pinned(const Tensor& x) { return impl(x).device.is_cpu() && is_pinned_memory(impl(x).data); }

Tensor pin_memory(const Tensor& x) {
  const TensorImpl& self = impl(x);
  if (self.device.is_cuda()) fail("pin_memory: only host memory can be pinned, got {}; call cpu() first", self.device);
  if (is_pinned(x)) return x;
  Tensor result = allocate_pinned_like(self, self.device);
  copy_elements(impl(result), self);
  return as_copy_of("pin_memory", std::move(result), x);
}

Tensor to(const Tensor& x, Device device, CopyOptions options) {
  const TensorImpl& self = impl(x);
  if (!options.non_blocking || self.device.is_cpu() == device.is_cpu()) return to(x, device);
  Tensor result = device.is_cpu() ? allocate_pinned_like(self, device) : allocate(self.shape, self.dtype, device);
  (can_queue(impl(result), self) ? queue_elements : copy_elements)(impl(result), self);
  return as_copy_of("to", std::move(result), x);
}

Tensor Tensor::copy_(const Tensor& source, CopyOptions options) const {
  const TensorImpl &self = impl(*this), &from = impl(source);
  if (!options.non_blocking || !broadcasts_to(from.shape, self.shape) || !can_queue(self, from) ||
      check_writable("copy_", self, wants_grad(source))) {
    return copy_(source);
  }
  queue_elements(self, from);
  return *this;
}

Tensor Tensor::to(Device device, CopyOptions options) const { return sheaf::to(*this, device, options); }
Tensor Tensor::pin_memory() const { return sheaf::pin_memory(*this); }
bool Tensor::is_pinned() const { return sheaf::is_pinned(*this); }

}  // namespace sheaf
