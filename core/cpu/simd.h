#pragma once

// What a SIMD source file needs before <hwy/foreach_target.h> compiles the rest of it once for each instruction set.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/cpu/threads.h"
#include "core/jobs/backend.h"
#include "core/kernels/convert.h"
#include "core/kernels/map_op.h"
#include "core/kernels/scalar_math.h"
