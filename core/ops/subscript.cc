#include "core/ops/subscript.h"

#include <algorithm>

#include "core/base/axes.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

bool is_mask(const Index& index) {
  return index.kind() == Index::Kind::tensor && index.tensor().dtype() == DType::boolean;
}

}  // namespace

int axes_taken(const Index& index) {
  if (index.kind() == Index::Kind::ellipsis || index.kind() == Index::Kind::new_axis) return 0;
  return is_mask(index) ? index.tensor().dim() : 1;
}

Subscript::Subscript(const char* op, const Shape& shape, const Shape& strides, std::span<const Index> indices)
    : op_(op), view_({}, {}) {
  int left = shape.size(), ellipses = 0;
  for (const Index& index : indices) {
    left -= axes_taken(index);
    ellipses += index.kind() == Index::Kind::ellipsis ? 1 : 0;
  }
  if (left < 0) fail("{}: the index takes {} axes but there are only {}", op, shape.size() - left, shape);
  if (ellipses > 1) fail("{}: an index has at most one ellipsis, got {}", op, ellipses);

  int axis = 0;
  const auto add_axis = [&](std::int64_t size, std::int64_t stride) {
    view_.shape.push_back(size);
    view_.strides.push_back(stride);
  };
  const auto keep = [&](int count) {
    for (; count > 0; --count, ++axis) add_axis(shape[axis], strides[axis]);
  };
  for (const Index& index : indices) {
    switch (index.kind()) {
      case Index::Kind::position:
        view_.offset += wrap_position(op, index.position(), shape[axis], axis) * strides[axis];
        ++axis;
        break;
      case Index::Kind::slice: {
        const Steps range(op, index.slice(), shape[axis]);
        view_.offset += range.start * strides[axis];
        add_axis(range.length, range.step * strides[axis++]);
        break;
      }
      case Index::Kind::ellipsis: keep(left); break;
      case Index::Kind::new_axis: add_axis(1, 1); break;
      case Index::Kind::tensor:
        if (is_mask(index)) {
          choose_by_mask(index.tensor(), axes_between(shape, axis, axis + axes_taken(index)));
          if (index.tensor().dim() == 0) add_axis(1, 1);
        } else {
          choices_.push_back({view_.shape.size(), index.tensor()});
          has_only_masks_ = false;
        }
        keep(axes_taken(index));
    }
  }
  keep(shape.size() - axis);
}

void Subscript::choose_by_mask(const Tensor& mask, const Shape& covered) {
  if (mask.shape() != covered) fail("{}: a mask of shape {} does not match the axes {}", op_, mask.shape(), covered);
  const Tensor coordinates = nonzero(mask.dim() == 0 ? unsqueeze(mask, 0) : mask);
  for (int i = 0; i < coordinates.size(1); ++i) choices_.push_back({view_.shape.size() + i, select(coordinates, 1, i)});
}

// As in NumPy, the tensors broadcast together. Their shape replaces their axes if those are neighbours, and otherwise
// comes first. As in PyTorch, a tensor with no axes counts as a number, whose axis is gone before that.
int Subscript::arrange(Shape& shape, Shape& walks) const {
  Shape block, kept;
  int before = -1;
  auto choice = choices_.begin();
  for (int axis = 0; axis < view_.shape.size(); ++axis) {
    if (choice == choices_.end() || choice->axis != axis) {
      kept.push_back(axis);
      continue;
    }
    const Shape& own = impl(choice++->positions).shape;
    if (!broadcast_into(block, own)) fail("{}: index tensors of shapes {} and {} do not broadcast", op_, block, own);
    if (!own.empty()) before = before < 0 || before == kept.size() ? kept.size() : 0;
  }
  before = std::max(before, 0);
  Shape unwalked = block;
  for (int i = 0; i < block.size(); ++i) unwalked[i] = -1;
  walks = joined(joined(axes_between(kept, 0, before), unwalked), axes_between(kept, before, kept.size()));
  for (int i = 0; i < walks.size(); ++i)
    shape.push_back(walks[i] < 0 ? block[i - before] : view_.shape[static_cast<int>(walks[i])]);
  return kept.size() - before;
}

Shape Subscript::checked_shape() const {
  if (!has_tensors()) return view_.shape;
  for (const Choice& choice : choices_) check_positions(op_, choice.positions, view_.shape[choice.axis], choice.axis);
  Shape shape, walks;
  arrange(shape, walks);
  return shape;
}

Selection Subscript::selection(const TensorImpl& viewed, IndexMode first_use) const {
  Shape shape, walks;
  const int trailing = arrange(shape, walks);
  Selection result(op_, first_use, shape, walks);
  result.are_distinct = has_only_masks_;
  for (const Choice& choice : choices_) {
    Layout aligned(impl(choice.positions));
    for (int i = 0; i < trailing; ++i) {
      aligned.shape.push_back(1);
      aligned.strides.push_back(0);
    }
    result.choose(viewed, choice.axis, aligned.on(impl(choice.positions)));
  }
  return result;
}

}  // namespace sheaf::detail
