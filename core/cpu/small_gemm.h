#pragma once

#include "core/backend/backend.h"

namespace sheaf::detail::cpu {

/// Our own product of one pair of f32 or f64 matrices. It has no set-up cost and allocates nothing, which wins on
/// small shapes, and it serves f64, which oneDNN lacks.
void small_gemm(const Gemm& job);

}  // namespace sheaf::detail::cpu
