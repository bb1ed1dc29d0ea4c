#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "sheaf/dtype.h"

namespace sheaf {

/// The type of `none`. (Xlib has a macro named `None`.)
struct NoneType {
  constexpr bool operator==(const NoneType&) const = default;
};

/// Python's `None`: an empty Value, an open end of a Slice, or a new axis in an index.
inline constexpr NoneType none{};

namespace detail {
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Number = std::is_arithmetic_v<T>;
}  // namespace detail

/// A number that remembers whether it is a bool, an integer or a real, so that `integers * 2` stays integral.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <detail::Number T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::floating_point<T>) {
      dtype_ = DType::f64;
    } else {
      integer_ = static_cast<std::int64_t>(value);
      dtype_ = std::same_as<T, bool> ? DType::boolean : DType::i64;
    }
  }

  /// `boolean`, `i64` or `f64`.
  constexpr DType dtype() const { return dtype_; }

  template <detail::Number T>
  constexpr T as() const {
    return dtype_ == DType::f64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::i64;
};

}  // namespace sheaf
