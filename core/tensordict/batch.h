#pragma once

// An op on the batch axes is written once, for a tensor whose shape starts with them. Per-row values follow by
// putting a tensor of their row numbers through the same op.

#include "core/base/axes.h"
#include "core/tensordict/tree.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

/// Each row's place in row-major order.
inline Tensor row_numbers(const Shape& batch_size) { return view(arange(batch_size.numel()), batch_size); }

/// `dim` as one of the batch axes of `td`, or of a result that has `added` more.
int batch_axis(const char* op, const TensorDict& td, std::int64_t dim, int added = 0);

/// The entry that has `rows[numbers]`, for a batch of the shape of `numbers`.
Value pick_rows(const List& rows, const Tensor& numbers);

/// `shape`, with its first `count` axes replaced by `front`.
inline Shape with_front(const Shape& shape, int count, const Shape& front) {
  return shape.size() == count ? front : joined(front, axes_between(shape, count, shape.size()));
}

/// Applies `op`, which turns the first `old_dims` axes of a tensor into `batch_size`, throughout `td`. The results of
/// `on_leaf`, which does the same, are not read, so it may put its work off.
template <class Op, class OnLeaf>
TensorDict rebatch(const TensorDict& td, int old_dims, const Shape& batch_size, const Op& op, const OnLeaf& on_leaf) {
  Dict entries = ValueAccess::transform(entries_of(td), [&](const Item& item) -> Value {
    if (const auto* tensor = item.value.get_if<Tensor>()) return on_leaf(*tensor);
    if (const auto* child = item.value.get_if<TensorDict>()) return rebatch(*child, old_dims, batch_size, op, on_leaf);
    if (!ValueAccess::is_per_row(item.value)) return item.value;
    return pick_rows(*item.value.get_if<List>(), op(row_numbers(td.batch_size())));
  });
  return ValueAccess::make(std::move(entries), with_front(ValueAccess::batch_size(td), old_dims, batch_size));
}

template <class Op>
TensorDict rebatch(const TensorDict& td, int old_dims, const Shape& batch_size, const Op& op) {
  return rebatch(td, old_dims, batch_size, op, op);
}

}  // namespace sheaf::detail
