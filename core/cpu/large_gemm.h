#pragma once

#include "core/backend/backend.h"

namespace sheaf::detail::cpu {

/// A large product of one pair of f32 matrices, whose activation the caller applies. Defined by onednn.cc, or by
/// no_onednn.cc.
void large_gemm(const Gemm& job);

}  // namespace sheaf::detail::cpu
