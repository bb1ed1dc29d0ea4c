#pragma once

// All functors, for plain numbers, in the namespace `sheaf::detail::scalar_math`.

#include <type_traits>

#include "core/kernels/scalar_math.h"
#include "core/kernels/settings.h"

#define SHEAF_TARGET scalar_math
#include "core/kernels/elementwise-inl.h"
// The rest build on it.
#include "core/kernels/adam-inl.h"
#include "core/kernels/box_muller-inl.h"
#include "core/kernels/fused-inl.h"
#include "core/kernels/reductions-inl.h"
#include "core/kernels/rows-inl.h"
#include "core/kernels/scale_mappings-inl.h"
#undef SHEAF_TARGET
