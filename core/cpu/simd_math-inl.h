// The functors' vocabulary (see core/kernels/portable.h) for SIMD vectors. Include once per Highway target, between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE.
//
// The real functions are our own, since Highway lacks some and gives wrong answers outside a narrow domain for others.
// docs/tensors.md states their bounds.

#undef SHEAF_TARGET
#define SHEAF_TARGET cpu::HWY_NAMESPACE

// Each builds on those before it.
// clang-format off
#include "core/cpu/math/pack-inl.h"
#include "core/cpu/math/parts-inl.h"
#include "core/cpu/math/exponentials-inl.h"
#include "core/cpu/math/angles-inl.h"
#include "core/cpu/math/erf-inl.h"
#include "core/cpu/math/powers-inl.h"
// clang-format on
