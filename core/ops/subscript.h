#pragma once

#include <span>

#include "core/ops/selection.h"
#include "core/ops/views.h"

namespace sheaf::detail {

/// How many of a tensor's axes an index stands for, not counting an ellipsis.
int axes_taken(const Index& index);

/// An index, worked out in PyTorch's two steps: everything but tensors makes a view, and tensors then choose from it.
class Subscript {
 public:
  Subscript(const char* op, const Shape& shape, const Shape& strides, std::span<const Index> indices);

  const Layout& view() const { return view_; }
  bool has_tensors() const { return !choices_.empty(); }
  /// The shape of the result. Checks the positions that are on the CPU.
  Shape checked_shape() const;
  /// What the tensors choose from `viewed`, which has the shape of `view`.
  Selection selection(const TensorImpl& viewed, IndexMode first_use = IndexMode::read) const;

 private:
  void choose_by_mask(const Tensor& mask, const Shape& covered);
  /// Works out a Selection's two shapes, and returns how many axes follow those of the tensors.
  int arrange(Shape& shape, Shape& walks) const;

  const char* op_;
  Layout view_;
  PoolVector<Choice> choices_;
  bool has_only_masks_ = true;
};

/// `index_put_`, with no need for a vector from the heap.
Tensor put_indexed(const Tensor& target, std::span<const Index> indices, const Operand& values, bool accumulate);

}  // namespace sheaf::detail
