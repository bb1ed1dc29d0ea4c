#pragma once

// Conversions between the eight element types. They are branch-free, so that loops over them vectorise.

#include <concepts>
#include <cstdint>
#include <cstring>

#include "core/kernels/portable.h"
#include "sheaf/dtype.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace sheaf::detail {

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

template <class To, class From>
SHEAF_INLINE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

SHEAF_INLINE float widen(BFloat16 x) { return bits_as<float>(std::uint32_t{x.bits} << 16); }

SHEAF_INLINE float widen(Half x) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(x.bits));
#else
  const std::uint32_t magnitude = x.bits & 0x7fffU;
  const std::uint32_t rebiased = (magnitude << 13) + (magnitude >= 0x7c00U ? 224U << 23 : 112U << 23);
  const auto subnormal = bits_as<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return bits_as<float>((magnitude < 0x400U ? subnormal : rebiased) | (std::uint32_t{x.bits} & 0x8000U) << 16);
#endif
}

/// Drops the low `Shift` bits, rounding to the nearest and ties to even.
template <int Shift>
SHEAF_INLINE std::uint32_t round_off(std::uint32_t bits) {
  return (bits + (1U << (Shift - 1)) - 1 + (bits >> Shift & 1)) >> Shift;
}

SHEAF_INLINE BFloat16 to_bfloat16(float x) {
  const auto bits = bits_as<std::uint32_t>(x);
  return {static_cast<std::uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : round_off<16>(bits))};
}

SHEAF_INLINE Half to_half(float x) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(x))};
#else
  const auto bits = bits_as<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
  const std::uint32_t subnormal = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - (126U << 23);
  const std::uint32_t finite = magnitude < 113U << 23 ? subnormal : round_off<13>(magnitude - (112U << 23));
  const std::uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return {static_cast<std::uint16_t>((magnitude < 143U << 23 ? finite : special) | (bits >> 16 & 0x8000U))};
#endif
}

template <class T>
concept HalfPrecision = std::same_as<T, Half> || std::same_as<T, BFloat16>;

/// A `static_cast` that knows the half types and is defined for every value: a real becomes an integer by way of a
/// saturated int64_t, with NaN as 0.
template <class To, class From>
SHEAF_INLINE To convert(From x) {
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (HalfPrecision<From>) {
    return convert<To>(widen(x));
  } else if constexpr (std::same_as<To, Half>) {
    return to_half(static_cast<float>(x));
  } else if constexpr (std::same_as<To, BFloat16>) {
    return to_bfloat16(static_cast<float>(x));
  } else if constexpr (std::same_as<To, bool>) {
    return x != 0;
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    const auto limit = static_cast<From>(0x1p63);
    const std::int64_t saturated = x > 0 ? INT64_MAX : (x < 0 ? INT64_MIN : 0);
    return static_cast<To>(x > -limit && x < limit ? static_cast<std::int64_t>(x) : saturated);
  } else {
    return static_cast<To>(x);
  }
}

/// The type in which a kernel computes on elements of `dtype`: f32, f64 or i64.
constexpr DType compute_type(DType dtype) {
  if (!is_floating_point(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

/// Its C++ counterpart.
template <class T>
using ComputeType =
    std::conditional_t<std::integral<T>, std::int64_t, std::conditional_t<std::same_as<T, double>, double, float>>;

/// Calls `f(T{})` with the C++ type that stores a floating-point `dtype`.
template <class F>
decltype(auto) with_real_type(DType dtype, F&& f) {
  switch (dtype) {
    case DType::f16: return f(Half{});
    case DType::bf16: return f(BFloat16{});
    case DType::f32: return f(float{});
    default: return f(double{});
  }
}

/// Calls `f(T{})` with the C++ type that stores `dtype`.
template <class F>
decltype(auto) with_type(DType dtype, F&& f) {
  switch (dtype) {
    case DType::boolean: return f(bool{});
    case DType::u8: return f(std::uint8_t{});
    case DType::i32: return f(std::int32_t{});
    case DType::i64: return f(std::int64_t{});
    default: return with_real_type(dtype, f);
  }
}

/// Calls `f(T{})` with the C++ type in which `dtype` computes.
template <class F>
decltype(auto) with_compute_type(DType dtype, F&& f) {
  if (!is_floating_point(dtype)) return f(std::int64_t{});
  return dtype == DType::f64 ? f(double{}) : f(float{});
}

}  // namespace sheaf::detail
