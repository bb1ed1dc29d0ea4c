#pragma once

#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {

/// Our own product of one pair of f32 or f64 matrices. It has no set-up cost and leaves the heap alone, which wins on
/// a network's shapes, and it serves f64, which oneDNN lacks. Of the activations it applies ReLU only.
void small_gemm(const Gemm& job);

/// A whole batch of f32 or f64 products of a few dozen multiplications each.
void tiny_gemms(const Gemm& job);

/// A large product of one pair of f32 matrices, whose activation the caller applies. Defined by onednn.cc, or by
/// no_onednn.cc.
void large_gemm(const Gemm& job);
/// Likewise in bf16. False, with nothing done, where widening the matrices is the better way.
bool large_bf16_gemm(const Gemm& job);

}  // namespace sheaf::detail::cpu
