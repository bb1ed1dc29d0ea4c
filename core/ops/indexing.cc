#include "sheaf/ops/indexing.h"

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/subscript.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

using Indices = std::span<const Index>;

/// The subscript's view, on a contiguous tensor of the shape of `base`.
Layout on_contiguous(const char* op, const TensorImpl& base, const Subscript& subscript, Indices indices) {
  const Shape strides = contiguous_strides(base.shape);
  return base.strides == strides ? subscript.view() : Subscript(op, base.shape, strides, indices).view();
}

/// Ops along an axis take a tensor with no axes as one with a single element.
Tensor with_an_axis(const Tensor& x) { return x.dim() > 0 ? x : unsqueeze(x, 0); }

/// The values of a write, with the target's type and device and no more axes than the selection has.
Tensor values_for(const Operand& values, const TensorImpl& target, const Shape& shape) {
  if (values.tensor() == nullptr) return full({}, values.number(), {target.dtype, target.device});
  Tensor result = beside("index_put_", target, *values.tensor());
  while (result.dim() > shape.size() && result.size(0) == 1) result = squeeze(result, 0);
  if (!broadcasts_to(result.shape(), shape)) {
    fail("index_put_: values of shape {} do not broadcast to the selected shape {}", values.tensor()->shape(), shape);
  }
  return safe_from_writes(to(result, target.dtype), target);
}

/// The places that `gather` reads.
Selection selection_along(const char* op, IndexMode mode, const TensorImpl& base, int dim, const Tensor& index) {
  const int axis = wrap_dim(op, dim, base.rank());
  const Shape shape = index.shape();
  Shape walks;
  for (int i = 0; i < base.rank(); ++i) {
    if (shape.size() != base.rank() || (i != axis && shape[i] > base.shape[i])) {
      fail("{}: an index of shape {} must have the axes of {}, and be no larger except along {}", op, shape, base.shape,
           axis);
    }
    walks.push_back(i == axis ? -1 : i);
  }
  Selection selection(op, mode, shape, walks);
  selection.choose(base, axis, index);
  return selection;
}

/// The part of a scatter's source that the index covers.
Tensor source_for(const char* op, const Operand& source, const TensorImpl& target, const Shape& shape) {
  if (source.tensor() == nullptr) return full({}, source.number(), {target.dtype, target.device});
  Tensor part = with_an_axis(beside(op, target, *source.tensor()));
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (part.dim() != shape.size() || part.size(axis) < shape[axis]) {
      fail("{}: a source of shape {} does not cover an index of shape {}", op, source.tensor()->shape(), shape);
    }
    if (part.size(axis) > shape[axis]) part = narrow(part, axis, 0, shape[axis]);
  }
  return safe_from_writes(to(part, target.dtype), target);
}

Tensor scatter_in_place(const char* op, IndexMode mode, const Tensor& x, int dim, const Tensor& index,
                        const Operand& source) {
  const TensorImpl& self = impl(x);
  const bool is_recorded = check_writable(op, self, source.tensor() != nullptr && wants_grad(*source.tensor()));
  const Tensor target = with_an_axis(detached_alias(self));
  const Selection selection = selection_along(op, mode, impl(target), dim, with_an_axis(index));
  const Tensor values = source_for(op, source, self, selection.shape());
  selection.run(mode, impl(values), impl(target));
  if (is_recorded) selection.record_write(mode, x, {target.shape(), contiguous_strides(target.shape())}, values);
  return x;
}

}  // namespace

Tensor index(const Tensor& x, Indices indices) {
  const TensorImpl& base = impl(x);
  const Subscript subscript("index", base.shape, base.strides, indices);
  const bool is_whole = subscript.view().shape == base.shape && subscript.view().strides == base.strides;
  if (is_whole && subscript.has_tensors()) return subscript.selection(base).read(x);

  Tensor viewed = subscript.view().on(base);
  if (wants_grad(x)) record_part("index", viewed, x, on_contiguous("index", base, subscript, indices));
  return !subscript.has_tensors() ? viewed : subscript.selection(impl(viewed)).read(viewed);
}

Tensor Tensor::operator[](const Index& index) const { return sheaf::index(*this, {&index, 1}); }
Tensor Tensor::operator[](std::initializer_list<Index> indices) const { return sheaf::index(*this, indices); }

Tensor Tensor::index_put_(const std::vector<Index>& indices, const Operand& values, bool accumulate) const {
  return put_indexed(*this, indices, values, accumulate);
}

Tensor detail::put_indexed(const Tensor& target, std::span<const Index> indices, const Operand& values,
                           bool accumulate) {
  const TensorImpl& self = impl(target);
  const IndexMode mode = accumulate ? IndexMode::add : IndexMode::write;
  const bool is_recorded =
      check_writable("index_put_", self, values.tensor() != nullptr && wants_grad(*values.tensor()));
  const Subscript subscript("index_put_", self.shape, self.strides, indices);
  const Tensor viewed = subscript.view().on(self);
  if (!is_recorded && !subscript.has_tensors()) {
    const Tensor source = values_for(values, self, viewed.shape());
    accumulate ? viewed.add_(source) : viewed.copy_(source);
    return target;
  }
  const Selection selection = subscript.selection(impl(viewed), mode);
  const Tensor source = values_for(values, self, selection.shape());
  selection.run(mode, impl(source), impl(viewed));
  if (is_recorded) selection.record_write(mode, target, on_contiguous("index_put_", self, subscript, indices), source);
  return target;
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  if (x.dim() == 0 && index.numel() == 1) return squeeze(index_select(with_an_axis(x), dim, index));
  const TensorImpl& base = impl(x);
  const int axis = wrap_dim("index_select", dim, base.rank());
  if (index.dim() > 1) fail("index_select: the index must be a vector, got shape {}", index.shape());
  Shape walks, aligned;
  for (int i = 0; i < base.rank(); ++i) {
    walks.push_back(i == axis ? -1 : i);
    aligned.push_back(i == axis ? index.numel() : 1);
  }
  Selection selection("index_select", IndexMode::read, with_size(base.shape, axis, index.numel()), walks);
  selection.choose(base, axis, view(index, aligned));
  return selection.read(x);
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const Tensor base = with_an_axis(x),
               result = selection_along("gather", IndexMode::read, impl(base), dim, with_an_axis(index)).read(base);
  return index.dim() > 0 ? result : squeeze(result);
}

Tensor scatter(const Tensor& x, int dim, const Tensor& index, const Operand& source) {
  return scatter_in_place("scatter", IndexMode::write, clone(x), dim, index, source);
}

Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  const Tensor start = is_autocasting() ? to(x, promote_types(x.dtype(), source.dtype())) : x;
  return scatter_in_place("scatter_add", IndexMode::add, clone(start), dim, index, source);
}

Tensor Tensor::scatter_(int dim, const Tensor& index, const Operand& source) const {
  return scatter_in_place("scatter_", IndexMode::write, *this, dim, index, source);
}

Tensor Tensor::scatter_add_(int dim, const Tensor& index, const Tensor& source) const {
  return scatter_in_place("scatter_add_", IndexMode::add, *this, dim, index, source);
}

Tensor one_hot(const Tensor& classes, std::int64_t num_classes) {
  if (num_classes < 1) fail("one_hot: num_classes must be positive, got {}", num_classes);
  const Tensor result = zeros(with_axis(classes.shape(), classes.dim(), num_classes), {DType::i64, classes.device()});
  return scatter_in_place("one_hot", IndexMode::write, result, -1,
                          unsqueeze(without_wrapping("one_hot", classes, num_classes), -1), 1);
}

Tensor flip(const Tensor& x, const Dims& dims) {
  if (dims.list().empty()) fail("flip: needs at least one axis");
  if (x.dim() == 0) return squeeze(flip(with_an_axis(x), dims));
  const TensorImpl& source = impl(x);
  Layout backwards(source);
  for (const std::int64_t dim : dims.list()) {
    const int axis = wrap_dim("flip", dim, x.dim());
    backwards.offset += (source.shape[axis] - 1) * backwards.strides[axis];
    backwards.strides[axis] *= -1;
  }
  if (is_tapped()) return tapped({basic::Flip{dims.list()}, {x}}, [&] { return flip(x, dims); });
  Tensor result = empty_like(x);
  if (source.numel > 0) {
    Map job{MapOp::copy, compute_type(source.dtype), Loop(source.device, source.shape)};
    impl(result).add_to(job.loop);
    job.loop.add(source.address(backwards.offset), source.dtype, backwards.strides);
    job.loop.simplify();
    submit(job);
  }
  if (wants_grad(x))
    record("flip", result, {x}, Differentiable{[dims](Backward& pass) { pass.give(0, flip(pass.grad(), dims)); }});
  return result;
}

}  // namespace sheaf
