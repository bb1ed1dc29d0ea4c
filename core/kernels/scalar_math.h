#pragma once

// The functors' vocabulary (see portable.h) for plain numbers: CUDA threads, and integers on the CPU.

#include <cmath>
#include <concepts>
#include <cstdint>

#include "core/kernels/portable.h"

namespace sheaf::detail::scalar_math {

using std::atan2, std::ceil, std::cos, std::erf, std::erfc, std::exp, std::expm1, std::floor, std::fmod, std::log,
    std::log10, std::log1p, std::log2, std::pow, std::sin, std::sqrt, std::tan, std::tanh;

template <class T>
concept Plain = std::is_arithmetic_v<T>;

template <Plain T>
SHEAF_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

/// These two give `b` if either is NaN.
template <Plain T>
SHEAF_INLINE T greater_of(T a, T b) {
  return a > b ? a : b;
}

template <Plain T>
SHEAF_INLINE T lesser_of(T a, T b) {
  return a < b ? a : b;
}

SHEAF_INLINE bool in_all_lanes(bool condition) { return condition; }

// Integers

SHEAF_INLINE std::int64_t abs(std::int64_t x) { return x < 0 ? -x : x; }
SHEAF_INLINE std::int64_t floor(std::int64_t x) { return x; }
SHEAF_INLINE std::int64_t ceil(std::int64_t x) { return x; }
SHEAF_INLINE std::int64_t round(std::int64_t x) { return x; }

/// By squaring: a few multiplications, where `pow` in double is slow on most GPUs. The exponent's sign is ignored.
template <Plain T>
SHEAF_INLINE T whole_power(T base, std::int64_t exponent) {
  T result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent % 2 != 0) result *= base;
  }
  return result;
}

SHEAF_INLINE std::int64_t pow(std::int64_t base, std::int64_t exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : whole_power(base, exponent);
}

// The hardware traps on a divisor of 0, and on the lowest integer over -1.
SHEAF_INLINE std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return a * b;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

SHEAF_INLINE std::int64_t remainder(std::int64_t a, std::int64_t b) { return b == 0 ? 0 : a - floor_divide(a, b) * b; }

// Reals

template <std::floating_point T>
SHEAF_INLINE T abs(T x) {
  return std::fabs(x);
}

template <std::floating_point T>
SHEAF_INLINE T round(T x) {
  return std::rint(x);
}

template <std::floating_point T>
SHEAF_INLINE T softplus(T x) {
  return (x > 0 ? x : T(0)) + std::log1p(std::exp(-std::fabs(x)));
}

template <std::floating_point T>
SHEAF_INLINE T gaussian(T x) {
  return std::exp(-x * x);
}

/// The sine and cosine of `2 pi turns`, for `turns` in [0, 1).
template <std::floating_point T>
SHEAF_INLINE void sin_cos_turns(T turns, T& sine, T& cosine) {
#ifdef __CUDA_ARCH__
  // These need no long range reduction, and so no local memory.
  if constexpr (sizeof(T) == 4) {
    sincospif(2 * turns, &sine, &cosine);
  } else {
    sincospi(2 * turns, &sine, &cosine);
  }
#else
  const double angle = 6.283185307179586 * turns;
  sine = static_cast<T>(std::sin(angle));
  cosine = static_cast<T>(std::cos(angle));
#endif
}

}  // namespace sheaf::detail::scalar_math
