#pragma once

#include <span>

#include "sheaf/ops.h"

namespace sheaf::detail {

/// `pad`, with no need for a vector from the heap.
Tensor pad_by(const Tensor& x, std::span<const std::int64_t> amounts, const PaddingOptions& options);

}  // namespace sheaf::detail
