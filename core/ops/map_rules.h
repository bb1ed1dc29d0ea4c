#pragma once

#include <span>

#include "core/ops/map.h"

namespace sheaf::detail {

/// Gives the result of an element-wise op the gradient rules that its functor names.
void record_map(MapOp op, const Tensor& result, std::span<const Operand> inputs);

}  // namespace sheaf::detail
