#pragma once

// The usual ways to index a TensorDict: along its first batch axis, by one index. Each does what indexing.cc would,
// with the work that the leaves share done once.

#include "sheaf/tensordict.h"

namespace sheaf::detail {

TensorDict slice_rows(const TensorDict& td, const Slice& rows);

/// One kernel takes the rows from all the leaves. `rows` is contiguous i64.
TensorDict take_rows(const TensorDict& td, const Tensor& rows);

/// One kernel writes the row of all the leaves, if they are plain tensors like those of `values` and need no gradient.
/// Otherwise it does nothing, and returns false.
bool put_row(const TensorDict& td, std::int64_t position, const TensorDict& values);

}  // namespace sheaf::detail
