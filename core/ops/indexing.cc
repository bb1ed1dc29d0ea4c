#include "sheaf/ops/indexing.h"

#include <algorithm>
#include <optional>

#include "core/autograd/node.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/selection.h"
#include "core/ops/views.h"
#include "core/tensor/axes.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

using Indices = std::span<const Index>;

bool is_mask(const Index& index) {
  return index.kind() == Index::Kind::tensor && index.tensor().dtype() == DType::boolean;
}

int axes_taken(const Index& index) {
  if (index.kind() == Index::Kind::ellipsis || index.kind() == Index::Kind::new_axis) return 0;
  return is_mask(index) ? index.tensor().dim() : 1;
}

/// An index, worked out in PyTorch's two steps: everything but tensors makes a view, and tensors then choose from it.
struct Subscript {
  struct Choice {
    int axis;
    Tensor positions;
  };

  Subscript(const char* op, const Shape& shape, const Shape& strides, Indices indices) : view({}, {}) {
    int left = shape.size(), ellipses = 0;
    for (const Index& index : indices) {
      left -= axes_taken(index);
      ellipses += index.kind() == Index::Kind::ellipsis ? 1 : 0;
    }
    if (left < 0) fail("{}: the index takes {} axes but the shape is {}", op, shape.size() - left, shape);
    if (ellipses > 1) fail("{}: an index has at most one ellipsis, got {}", op, ellipses);

    int axis = 0;
    const auto add_axis = [&](std::int64_t size, std::int64_t stride) {
      view.shape.push_back(size);
      view.strides.push_back(stride);
    };
    const auto keep = [&](int count) {
      for (; count > 0; --count, ++axis) add_axis(shape[axis], strides[axis]);
    };
    for (const Index& index : indices) {
      switch (index.kind()) {
        case Index::Kind::position:
          view.offset += wrap_position(op, index.position(), shape[axis], axis) * strides[axis];
          ++axis;
          break;
        case Index::Kind::slice: {
          const Range range(op, index.slice(), shape[axis]);
          view.offset += range.start * strides[axis];
          add_axis(range.length, range.step * strides[axis++]);
          break;
        }
        case Index::Kind::ellipsis: keep(left); break;
        case Index::Kind::new_axis: add_axis(1, 1); break;
        case Index::Kind::tensor:
          if (is_mask(index)) {
            choose_by_mask(op, index.tensor(), axes_between(shape, axis, axis + axes_taken(index)));
            if (index.tensor().dim() == 0) add_axis(1, 1);
          } else {
            choices.push_back({view.shape.size(), index.tensor()});
          }
          keep(axes_taken(index));
      }
    }
    keep(shape.size() - axis);
  }

  void choose_by_mask(const char* op, const Tensor& mask, const Shape& covered) {
    if (mask.shape() != covered) fail("{}: a mask of shape {} does not match the axes {}", op, mask.shape(), covered);
    const Tensor coordinates = nonzero(mask.dim() == 0 ? unsqueeze(mask, 0) : mask);
    for (int i = 0; i < coordinates.size(1); ++i) choices.push_back({view.shape.size() + i, select(coordinates, 1, i)});
  }

  /// As in NumPy, the tensors broadcast together. Their shape replaces their axes if those are neighbours, and
  /// otherwise comes first.
  Selection selection(const char* op, const TensorImpl& viewed) const {
    Shape block;
    for (const Choice& choice : choices) {
      if (!broadcast_into(block, impl(choice.positions).shape)) {
        fail("{}: index tensors of shapes {} and {} do not broadcast", op, block, choice.positions.shape());
      }
    }
    const bool are_neighbours = choices.back().axis - choices.front().axis + 1 == std::ssize(choices);
    const int before = are_neighbours ? choices.front().axis : 0;
    Shape shape, walks;
    for (int axis = 0; axis < view.shape.size(); ++axis) {
      for (int i = 0; axis == before && i < block.size(); ++i) {
        shape.push_back(block[i]);
        walks.push_back(-1);
      }
      if (std::any_of(choices.begin(), choices.end(), [&](const Choice& c) { return c.axis == axis; })) continue;
      shape.push_back(view.shape[axis]);
      walks.push_back(axis);
    }
    Selection result(op, shape, walks);
    for (const Choice& choice : choices) {
      Layout aligned(impl(choice.positions));
      for (int axis = before + block.size(); axis < shape.size(); ++axis) {
        aligned.shape.push_back(1);
        aligned.strides.push_back(0);
      }
      result.choose(viewed, choice.axis, aligned.on(impl(choice.positions)));
    }
    return result;
  }

  Layout view;
  PoolVector<Choice> choices;
};

/// The same view, on a contiguous tensor of this shape.
Layout on_contiguous(const char* op, const Shape& shape, Indices indices) {
  return Subscript(op, shape, contiguous_strides(shape), indices).view;
}

/// The values of a write, with the target's type and device and no more axes than the selection has.
Tensor values_for(const Operand& values, const TensorImpl& target, const Shape& shape) {
  if (values.tensor() == nullptr) return full({}, values.number(), {target.dtype, target.device});
  Tensor result = *values.tensor();
  if (result.dim() > 0 || result.device().is_cuda()) require_same_device("index_put_", target, impl(result));
  while (result.dim() > shape.size() && result.size(0) == 1) result = squeeze(result, 0);
  if (!broadcasts_to(result.shape(), shape)) {
    fail("index_put_: values of shape {} do not broadcast to the selected shape {}", values.tensor()->shape(), shape);
  }
  return safe_from_writes(to(result, target.device, target.dtype), target);
}

/// Makes `x[indices]` a selection from a flat `x`, for a recorded write: one rule then serves every kind of index.
Selection flat_selection(const TensorImpl& x, Indices indices) {
  const Tensor positions = index(view(arange(x.numel, {.device = x.device}), x.shape), indices);
  Shape walks = positions.shape();
  for (int axis = 0; axis < walks.size(); ++axis) walks[axis] = -1;
  Selection selection("index_put_", positions.shape(), walks);
  selection.choose(impl(alias(x, {x.numel}, {0})), 0, positions);
  return selection;
}

}  // namespace

Tensor index(const Tensor& x, Indices indices) {
  const TensorImpl& base = impl(x);
  const Subscript subscript("index", base.shape, base.strides, indices);
  const bool is_whole = subscript.view.shape == base.shape && subscript.view.strides == base.strides;
  if (is_whole && !subscript.choices.empty()) return subscript.selection("index", base).read(x);

  Tensor viewed = subscript.view.on(base);
  if (wants_grad(x)) {
    const bool is_dense = base.strides == contiguous_strides(base.shape);
    record_part("index", viewed, x, is_dense ? subscript.view : on_contiguous("index", base.shape, indices));
  }
  return subscript.choices.empty() ? viewed : subscript.selection("index", impl(viewed)).read(viewed);
}

Tensor Tensor::index_put_(const std::vector<Index>& indices, const Operand& values, bool accumulate) const {
  const TensorImpl& self = impl(*this);
  const IndexMode mode = accumulate ? IndexMode::add : IndexMode::write;
  if (check_writable("index_put_", self, values.tensor() != nullptr && wants_grad(*values.tensor()))) {
    const Selection selection = flat_selection(self, indices);
    const Tensor source = values_for(values, self, selection.shape()), before = sheaf::reshape(*this, {self.numel});
    const Tensor after = sheaf::clone(detached_alias(impl(before)));
    selection.run(mode, impl(source), impl(after));
    selection.record_write(mode, after, before, source);
    become(*this, sheaf::view(after, self.shape));
    return *this;
  }

  const Subscript subscript("index_put_", self.shape, self.strides, indices);
  const Tensor viewed = subscript.view.on(self);
  if (subscript.choices.empty()) {
    const Tensor source = values_for(values, self, viewed.shape());
    accumulate ? viewed.add_(source) : viewed.copy_(source);
  } else {
    const Selection selection = subscript.selection("index_put_", impl(viewed));
    selection.run(mode, impl(values_for(values, self, selection.shape())), impl(viewed));
    self.storage->mark_changed();
  }
  return *this;
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  const TensorImpl& base = impl(x);
  const int axis = wrap_dim("index_select", dim, base.rank());
  if (index.dim() > 1) fail("index_select: the index must be a vector, got shape {}", index.shape());
  Shape walks, aligned;
  for (int i = 0; i < base.rank(); ++i) {
    walks.push_back(i == axis ? -1 : i);
    aligned.push_back(i == axis ? index.numel() : 1);
  }
  Selection selection("index_select", with_size(base.shape, axis, index.numel()), walks);
  selection.choose(base, axis, view(index, aligned));
  return selection.read(x);
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const TensorImpl& base = impl(x);
  const int axis = wrap_dim("gather", dim, base.rank());
  const Shape shape = index.shape();
  Shape walks;
  for (int i = 0; i < base.rank(); ++i) {
    if (shape.size() != base.rank() || (i != axis && shape[i] > base.shape[i])) {
      fail("gather: an index of shape {} must have the axes of {}, and be no larger except along {}", shape, base.shape,
           axis);
    }
    walks.push_back(i == axis ? -1 : i);
  }
  Selection selection("gather", shape, walks);
  selection.choose(base, axis, index);
  return selection.read(x);
}

}  // namespace sheaf
