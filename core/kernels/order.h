#pragma once

#include "core/kernels/convert.h"

namespace sheaf::detail {

/// An unsigned number, as wide as `T`, that sorts as `x` does. -0 ties with 0, and every NaN comes last.
template <class T>
SHEAF_INLINE auto ordered_bits(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::integral<T>) {
    return bits_as<Bits>(x) ^ sign;
  } else {
    const Bits bits = bits_as<Bits>(x + T(0)), is_nan = x != x ? 1 : 0;
    return (bits ^ (-(bits / sign) | sign)) | -is_nan;
  }
}

}  // namespace sheaf::detail
