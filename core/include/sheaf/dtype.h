#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace sheaf {

/// The type of a tensor's elements. f16 and bf16 are storage formats: they compute and accumulate in f32.
enum class DType : std::uint8_t { boolean, u8, i32, i64, f16, bf16, f32, f64 };

constexpr bool is_floating_point(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
}

/// Bytes per element.
constexpr std::size_t element_size(DType dtype) {
  // One hex digit for each type, from the right. An array would be built on the stack at every call.
  return 0x84228411U >> 4 * static_cast<int>(dtype) & 0xfU;
}

/// The type of the result when tensors of types `a` and `b` meet, by PyTorch's rules.
DType promote_types(DType a, DType b);

std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

/// A C++ type that a tensor can hold.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, float> ||
    std::same_as<T, double> ||(std::signed_integral<T> && sizeof(T) >= 4);

/// The DType that stores a `T`.
template <Element T>
inline constexpr DType dtype_of = std::same_as<T, bool>    ? DType::boolean
                                  : std::floating_point<T> ? (sizeof(T) == 4 ? DType::f32 : DType::f64)
                                  : sizeof(T) == 1         ? DType::u8
                                                           : (sizeof(T) == 4 ? DType::i32 : DType::i64);

}  // namespace sheaf
