#include "core/ops/checks.h"

#include "core/autograd/node.h"
#include "core/jobs/submit.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

const void* end_of(const TensorImpl& tensor) {
  std::int64_t last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return tensor.at(last + 1);
}

void refuse_devices(const char* op, Device a, Device b) {
  if (thread_context.replica != nullptr) {
    fail(
        "{}: the operands are on {} and {}; a replica has its own copy only of its inputs and of the module's "
        "parameters and buffers, so make the other tensor a buffer or an input",
        op, a, b);
  }
  fail("{}: the operands are on {} and {}; move one with to()", op, a, b);
}

void check_bounds(const char* op, const Tensor& values, std::int64_t first, std::int64_t last, const char* message,
                  std::int64_t note) {
  const Tensor packed = contiguous(values);
  const TensorImpl& x = impl(packed);
  if (x.numel > 0) submit(Bounds{op, x.device, x.address(), x.dtype, x.numel, first, last, message, note});
}

bool check_writable(const char* op, const TensorImpl& target, bool source_wants_grad) {
  if (target.storage->is_read_only) refuse_read_only(op);
  for (int axis = 0; !target.is_contiguous && axis < target.rank(); ++axis) {
    if (target.strides[axis] == 0 && target.shape[axis] > 1) {
      fail("{}: the tensor is expanded along axis {}, so its elements share memory; write to a clone()", op, axis);
    }
  }
  if (!thread_context.grad_enabled) return false;
  const bool is_recorded = target.requires_grad || (source_wants_grad && is_floating_point(target.dtype));
  if (!is_recorded && !target.views_history) return false;
  if (target.requires_grad && !target.grad_fn) {
    fail("{}: the tensor is a leaf that requires a gradient; change it in place under NoGrad", op);
  }
  // Any other view of the memory would keep a history that no longer matches its values.
  const Storage& storage = *target.storage;
  if (storage.references() - (target.is_detached ? 0 : storage.detached.load()) > 1) {
    fail(
        "{}: the write needs a gradient, but the tensor is a view or has views; use the out-of-place op, write to a "
        "clone(), or call index_put_ on the whole tensor",
        op);
  }
  if (is_recorded) notify(&Observer::on_history, target);
  return is_recorded;
}

Tensor safe_from_writes(const Tensor& source, const TensorImpl& target) {
  const TensorImpl& from = impl(source);
  if (!may_overlap(*from.storage, *target.storage) || from.numel == 0 || target.numel == 0) return source;
  const bool is_disjoint = end_of(from) <= target.data || end_of(target) <= from.data;
  return is_disjoint ? source : clone(source);
}

void become(const Tensor& target, const Tensor& result) {
  TensorImpl& self = impl(target);
  const Tensor converted = to(result, self.device, self.dtype);
  copy_elements(self, impl(converted));
  self.grad_fn = impl(converted).grad_fn;
  self.output = impl(converted).output;
  self.requires_grad = static_cast<bool>(self.grad_fn);
}

}  // namespace sheaf::detail
