#pragma once

// This folder holds each op's arithmetic, written once for every back end.
//
// A functor is a template over `V`, which is a float, a double or an int64_t in CUDA and a SIMD vector of them on the
// CPU. So it never branches on a value, and it writes a fractional constant as `V(0.5)`. Besides the arithmetic and
// comparison operators, and `&&`, `||` and `!` on their results, it may call:
//
//   for any V      select(condition, a, b)  greater_of  lesser_of  abs  floor  ceil  round  pow
//   for integers   floor_divide  remainder
//   for reals      sqrt  exp  expm1  log  log1p  log2  log10  tanh  softplus  erf  erfc  gaussian  fmod
//                  sin  cos  tan  atan2  sin_cos_turns
//
// The one branch allowed is a short cut past work that is rarely needed: `if (in_all_lanes(condition)) return ...`. It
// must give what the long way would.
//
// An `-inl.h` file is included once for each target, after that vocabulary is declared in the namespace
// `sheaf::detail::SHEAF_TARGET`. scalar_math.h declares it for plain numbers, and cpu/simd_math-inl.h for vectors.

#ifdef __CUDACC__
#define SHEAF_INLINE __host__ __device__ __forceinline__
#else
#define SHEAF_INLINE inline __attribute__((always_inline))
#endif
