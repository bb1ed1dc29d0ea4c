#include "sheaf/ops/copy.h"

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// For two tensors in one memory: the same GPU, or any two CPU devices.
void convert_elements(const TensorImpl& to, const TensorImpl& from) {
  Map job{MapOp::copy, compute_type(from.dtype), Loop(to.device, to.shape)};
  to.add_to(job.loop);
  from.add_to(job.loop);
  job.loop.simplify();
  submit(job);
}

/// Only contiguous bytes cross between memories. Each side packs or unpacks its own, and the narrower type travels.
void transfer_elements(const TensorImpl& to, const TensorImpl& from) {
  const DType wire = element_size(to.dtype) <= element_size(from.dtype) ? to.dtype : from.dtype;
  Tensor packed, arrived;
  if (!from.is_contiguous || from.dtype != wire) {
    packed = allocate(from.shape, wire, from.device);
    convert_elements(impl(packed), from);
  }
  if (!to.is_contiguous || to.dtype != wire || to.numel != from.numel) arrived = allocate(from.shape, wire, to.device);
  const TensorImpl &source = packed.defined() ? impl(packed) : from, &target = arrived.defined() ? impl(arrived) : to;
  submit(Transfer{from.device.is_cuda() ? from.device : to.device, target.address(), source.address(), source.bytes(),
                  false});
  if (arrived.defined()) convert_elements(to, impl(arrived));
}

Tensor copy_as(const char* op, const Tensor& x, Device device, DType dtype) {
  Tensor result = allocate(impl(x).shape, dtype, device);
  copy_elements(impl(result), impl(x));
  if (wants_grad(x)) record(op, result, {x}, PassThrough());
  return result;
}

}  // namespace

void detail::copy_elements(const TensorImpl& to, const TensorImpl& from) {
  if (to.numel == 0) return;
  if (is_tapped())
    return tapped({basic::Map{MapOp::copy, from.dtype}, {detached_alias(from)}, &to}, [&] { copy_elements(to, from); });
  const bool shares_memory = to.device == from.device || (to.device.is_cpu() && from.device.is_cpu());
  shares_memory ? convert_elements(to, from) : transfer_elements(to, from);
}

void detail::require_fits(const char* op, Scalar value, DType dtype) {
  if (is_floating_point(dtype) || dtype == DType::boolean || (dtype == DType::i64 && value.dtype() != DType::f64))
    return;
  const double number = value.as<double>(), limit = dtype == DType::u8 ? 256 : (dtype == DType::i32 ? 0x1p31 : 0x1p63);
  if (!(number >= (dtype == DType::u8 ? 0 : -limit) && number < limit))
    fail("{}: {} does not fit {}", op, number, dtype);
}

void detail::fill_elements(const TensorImpl& to, Scalar value) {
  if (to.numel == 0) return;
  if (is_tapped()) return tapped({basic::Map{MapOp::copy, to.dtype}, {value}, &to}, [&] { fill_elements(to, value); });
  Map job{MapOp::copy, compute_type(to.dtype), Loop(to.device, to.shape)};
  to.add_to(job.loop);
  job.loop.add(to.dtype == DType::boolean ? Scalar(value.as<double>() != 0) : value);
  job.loop.simplify();
  submit(job);
}

Tensor clone(const Tensor& x) { return copy_as("clone", x, impl(x).device, impl(x).dtype); }

Tensor contiguous(const Tensor& x) { return impl(x).is_contiguous ? x : clone(x); }

Tensor to(const Tensor& x, Device device, DType dtype) {
  return impl(x).device == device && impl(x).dtype == dtype ? x : copy_as("to", x, device, dtype);
}

Tensor to(const Tensor& x, Device device) { return to(x, device, impl(x).dtype); }

Tensor to(const Tensor& x, DType dtype) { return to(x, impl(x).device, dtype); }

Tensor Tensor::copy_(const Tensor& source) const {
  const TensorImpl& self = impl(*this);
  if (!broadcasts_to(impl(source).shape, self.shape)) {
    fail("copy_: shape {} does not broadcast to {}", impl(source).shape, self.shape);
  }
  if (check_writable("copy_", self, wants_grad(source))) {
    const Tensor result = allocate(self.shape, self.dtype, self.device);
    copy_elements(impl(result), impl(source));
    // The old contents get a gradient of zero, as they do in PyTorch, rather than none.
    record("copy_", result, {*this, source}, Differentiable{[](Backward& pass) {
             if (pass.needs(0)) pass.give(0, zeros_like(pass.grad()));
             pass.give(1, pass.grad());
           }});
    become(*this, result);
  } else {
    copy_elements(self, impl(safe_from_writes(source, self)));
  }
  return *this;
}

Tensor Tensor::fill_(Scalar value) const {
  const TensorImpl& self = impl(*this);
  require_fits("fill_", value, self.dtype);
  if (check_writable("fill_", self, false)) return copy_(full({}, value, options()));
  fill_elements(self, value);
  return *this;
}

Tensor Tensor::zero_() const { return fill_(0); }

}  // namespace sheaf
