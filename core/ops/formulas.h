#pragma once

// Runs a functor's formula with tensors in place of numbers, one ordinary op for each step. The steps are recorded, so
// this is the definition from which a kernel gets its gradients of gradients, with no second copy of its arithmetic.

#include <span>
#include <vector>

#include "core/ops/map.h"

namespace sheaf::detail {

/// For an op of SHEAF_SMOOTH_GRADIENT_OPS. The first input is a real tensor, and halves are widened.
Tensor by_formula(MapOp op, std::span<const Operand> inputs);

/// The same for the functors of fused-inl.h that a forward pass uses. An undefined input reads as 0.
std::vector<Tensor> by_formula(FusedOp op, std::initializer_list<Operand> inputs);

}  // namespace sheaf::detail
