// The methods of Tensor that describe it and read it. The rest are in core/ops.

#include "sheaf/tensor.h"

#include <cstring>

#include "core/base/axes.h"
#include "core/tensor/impl.h"
#include "sheaf/accessor.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/copy.h"

namespace sheaf {

using detail::impl;
using detail::look_at;

Shape Tensor::shape() const { return look_at(*this).shape; }
Shape Tensor::strides() const { return impl(*this).strides; }
int Tensor::dim() const { return impl(*this).rank(); }
std::int64_t Tensor::size(int dim) const { return look_at(*this).shape[detail::wrap_dim("size", dim, this->dim())]; }
std::int64_t Tensor::numel() const { return look_at(*this).numel; }
DType Tensor::dtype() const { return impl(*this).dtype; }
Device Tensor::device() const { return impl(*this).device; }
bool Tensor::is_contiguous() const { return impl(*this).is_contiguous; }

void Tensor::read(DType dtype, void* out) const {
  if (numel() == 0) return;
  const NoGrad no_grad;
  const Tensor host = sheaf::contiguous(sheaf::to(*this, device().is_cpu() ? device() : Device(), dtype));
  std::memcpy(out, lend(impl(host), detail::Use::read), static_cast<std::size_t>(impl(host).bytes()));
}

void Tensor::read_item(DType dtype, void* out) const {
  if (numel() != 1) detail::fail("item: needs exactly one element, got shape {}; use to_vector", shape());
  read(dtype, out);
}

void detail::check_accessor(const Tensor& x, int rank) {
  if (x.device().is_cuda()) fail("Accessor: the tensor is on {}; bring it to the host with cpu()", x.device());
  if (x.dim() != rank) fail("Accessor: it is for {} axes, but the tensor has shape {}", rank, x.shape());
}

std::shared_ptr<void> detail::expose(const Tensor& x) {
  const Tensor keeper = detach(x);
  ++impl(keeper).storage->exposures;
  return {nullptr, [keeper](void* /*nothing*/) {
            lend(impl(keeper), Use::update);
            --impl(keeper).storage->exposures;
          }};
}

void* Tensor::address(DType dtype, bool for_writing) const {
  const detail::TensorImpl& self = impl(*this);
  if (dtype != self.dtype) detail::fail("data: the tensor holds {}, not {}; convert it with to()", self.dtype, dtype);
  if (for_writing && self.storage->is_read_only) detail::refuse_read_only("mutable_data");
  return lend(self, for_writing ? detail::Use::update : detail::Use::read);
}

}  // namespace sheaf
