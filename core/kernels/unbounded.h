#pragma once

#include <cmath>
#include <cstdint>

#include "core/kernels/portable.h"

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

  /// Over `2^unit`.
  SHEAF_INLINE double value(std::int64_t unit = 0) const {
    const std::int64_t shift = exponent - unit;
    return shift == 0 ? fraction
                      : std::ldexp(fraction, static_cast<int>(shift < -2000 ? -2000 : (shift > 2000 ? 2000 : shift)));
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

  double fraction;
  std::int64_t exponent;
};

}  // namespace sheaf::detail
