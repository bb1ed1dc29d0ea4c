#pragma once

#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::scalar_math {

template <class Functor, class T>
__device__ __forceinline__ T evaluate_if_defined(const T* inputs) {
  if constexpr (std::floating_point<T> || Functor::accepts_integers) {
    return evaluate<Functor>(inputs);
  } else {
    return 0;
  }
}

/// Lets one kernel serve every op. All threads take the same case.
template <class T>
__device__ __forceinline__ T evaluate_any(MapOp op, const T* inputs) {
  switch (op) {
#define SHEAF_CASE(Functor, name) \
  case MapOp::name: return evaluate_if_defined<Functor>(inputs);
    SHEAF_MAP_OPS(SHEAF_CASE)
#undef SHEAF_CASE
  }
  return 0;
}

}  // namespace sheaf::detail::scalar_math
