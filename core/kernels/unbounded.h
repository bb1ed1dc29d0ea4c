#pragma once

#include <cmath>
#include <cstdint>

#include "core/kernels/convert.h"

namespace sheaf::detail {

/// A double with an exponent that cannot overflow: `fraction * 2^exponent`.
struct Unbounded {
  /// The fraction is left alone while a product of two is sure to be in range, so usual numbers cost one comparison.
  static SHEAF_INLINE Unbounded of(double x, std::int64_t exponent = 0) {
    if (const double size = std::fabs(x); (size > 0x1p-400 && size < 0x1p400) || size + size == size)
      return {x, exponent};
    int more = 0;
    const double fraction = std::frexp(x, &more);
    return {fraction, exponent + more};
  }

  /// Every f32 is a usual number.
  static SHEAF_INLINE Unbounded of_element(float x) { return {x}; }
  static SHEAF_INLINE Unbounded of_element(double x) { return of(x); }

  /// Over `2^unit`.
  SHEAF_INLINE double value(std::int64_t unit = 0) const {
    const std::int64_t shift = exponent - unit;
    if (shift == 0) return fraction;
    if (shift < -1500 && std::fabs(fraction) < INFINITY) return fraction * 0;
    // Three exact steps, which is far quicker than ldexp and reaches past both ends of the range.
    const std::int64_t whole = shift < -2000 ? -2000 : (shift > 2000 ? 2000 : shift), third = whole / 3;
    return fraction * power_of_two(third) * power_of_two(third) * power_of_two(whole - 2 * third);
  }

  SHEAF_INLINE Unbounded operator*(Unbounded other) const {
    return of(fraction * other.fraction, exponent + other.exponent);
  }
  /// A product in which 0 outweighs an infinity.
  SHEAF_INLINE Unbounded times(Unbounded other) const {
    return fraction == 0 || other.fraction == 0 ? Unbounded{0, 0} : *this * other;
  }
  SHEAF_INLINE Unbounded operator+(Unbounded other) const {
    if (fraction == 0 || other.fraction == 0) return fraction == 0 ? other : *this;
    const std::int64_t unit = exponent > other.exponent ? exponent : other.exponent;
    return of(value(unit) + other.value(unit), unit);
  }

  static SHEAF_INLINE double power_of_two(std::int64_t n) { return bits_as<double>((n + 1023) << 52); }

  double fraction;
  std::int64_t exponent = 0;
};

}  // namespace sheaf::detail
