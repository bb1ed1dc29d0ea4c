#pragma once

#include <bit>
#include <cstdint>

#include "core/kernels/portable.h"

namespace sheaf::detail {

/// Divides by a multiplication, since a GPU has no instruction for it and takes about a hundred steps over 64 bits.
/// This is Granlund and Montgomery's method (1994), which is exact for every dividend that is not negative.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t positive)
      : value(positive), shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(positive - 1)))) {
    const auto divisor = static_cast<std::uint64_t>(positive);
    magic_ =
        static_cast<std::uint64_t>((static_cast<__uint128_t>((std::uint64_t{1} << shift_) - divisor) << 64) / divisor) +
        1;
  }

  SHEAF_INLINE std::int64_t quotient_of(std::int64_t dividend) const {
    const auto n = static_cast<std::uint64_t>(dividend);
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(static_cast<__uint128_t>(magic_) * n >> 64) + n) >>
                                     shift_);
  }

  std::int64_t value = 1;

 private:
  int shift_ = 0;
  std::uint64_t magic_ = 1;
};

}  // namespace sheaf::detail
