#pragma once

#include <algorithm>

#include "core/jobs/kinds/windows.h"

namespace sheaf::detail::cpu {

/// The windows for which tap number `tap` of the kernel is no padding, and where it falls in window 0.
struct Tap {
  Tap(const Windows& axis, std::int64_t tap) : offset(tap * axis.dilation - axis.padding) {
    const auto reaching = [&](std::int64_t position) {
      return position <= offset ? 0 : std::min(axis.stride.quotient_of(position - offset - 1) + 1, axis.count.value);
    };
    first = reaching(0), end = reaching(axis.size.value);
  }

  std::int64_t offset, first, end;
};

}  // namespace sheaf::detail::cpu
