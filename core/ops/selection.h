#pragma once

// The places in a tensor that tensors of positions pick out. All indexed reads and writes come down to one.

#include "core/jobs/kinds.h"
#include "core/ops/views.h"

namespace sheaf::detail {

/// Checks the type of positions along an axis and, if they are on the CPU, their range.
void check_positions(const char* op, const Tensor& positions, std::int64_t size, int axis);

/// For classes, which do not count from the end: checks as above, and makes a negative one out of range.
Tensor without_wrapping(const char* op, const Tensor& classes, std::int64_t count);

struct Choice {
  int axis;
  Tensor positions;
};

/// Relates a dense tensor of shape `shape` to an indexed one: each dense axis either walks along an indexed axis or
/// only along the tensors of positions, which choose the coordinate on the other indexed axes.
class Selection {
 public:
  /// `walks[i]` is the indexed axis that dense axis `i` walks along, or -1.
  /// `first_use` is what will be done with it first.
  Selection(const char* op, IndexMode first_use, const Shape& shape, const Shape& walks)
      : op_(op), is_read_(first_use == IndexMode::read), shape_(shape), walks_(walks) {}

  const Shape& shape() const { return shape_; }

  /// Lets `positions`, which broadcasts to `shape`, choose along `axis` of `indexed`. Checks it, and moves it to that
  /// tensor's device.
  void choose(const TensorImpl& indexed, int axis, const Tensor& positions);

  /// The selected elements of `indexed`, with their gradient.
  Tensor read(const Tensor& indexed) const;
  /// Records nothing. `dense` broadcasts to `shape`, and has the type and device of `indexed`.
  void run(IndexMode mode, const TensorImpl& dense, const TensorImpl& indexed) const;
  /// Records that `values` have been written or added at these places of a view of `target`. `part` is where that view
  /// would lie if `target` were contiguous. The cost is that of the selection, both now and in the backward pass.
  void record_write(IndexMode mode, const Tensor& target, const Layout& part, const Tensor& values) const;

  /// No place is chosen twice, as with a mask.
  bool are_distinct = false;

 private:
  class Kept;

  void run_tapped(IndexMode mode, const TensorImpl& dense, const TensorImpl& indexed) const;
  /// Adds by way of a wider type, if that is called for.
  bool add_widely(const TensorImpl& dense, const TensorImpl& indexed) const;

  const char* op_;
  bool is_read_;
  Shape shape_, walks_;
  PoolVector<Choice> choices_;
};

}  // namespace sheaf::detail
