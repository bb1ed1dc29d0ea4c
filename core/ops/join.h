#pragma once

#include <span>

#include "core/ops/row_copier.h"

namespace sheaf::detail {

/// Whether the parts have the axis along which the whole is divided, or each is one position of it.
enum class Parts : bool { have_axis, lack_axis };

/// `cat` or `stack`, of Tensors or of `std::cref`s to them. The result has its values once `copier` is flushed.
template <class Part>
Tensor join(const char* op, std::span<const Part> tensors, int dim, Parts parts, RowCopier& copier);

}  // namespace sheaf::detail
