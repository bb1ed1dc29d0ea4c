#pragma once

// The work of a Pooling on one window.

#include "core/jobs/kinds/windows.h"

namespace sheaf::detail {

/// The first of the largest wins, and a NaN beats all. `window` counts over all planes. In a large window, a new
/// largest is rare enough for a CPU to foresee a branch.
template <bool IsLarge = false, class Stored>
SHEAF_INLINE void pool_largest(const Pooling& job, const Stored* plane, const Windows::Span& down,
                               const Windows::Span& across, std::int64_t window) {
  using T = ComputeType<Stored>;
  // A plane has fewer than 2^31 elements.
  const auto width = static_cast<int>(job.columns.size.value), left = static_cast<int>(across.first),
             right = static_cast<int>(across.end);
  int winner = static_cast<int>(down.first) * width + left;
  T largest = -INFINITY;
  for (auto y = static_cast<int>(down.first); y < down.end; y += static_cast<int>(job.rows.dilation)) {
    for (int at = y * width + left; at < y * width + right; at += static_cast<int>(job.columns.dilation)) {
      const T x = convert<T>(plane[at]);
      if (IsLarge && x <= largest) continue;
      winner ^= (winner ^ at) & -static_cast<int>(x > largest);
      largest = x > largest ? x : largest;
      if (x != x) winner = at, largest = x;
    }
  }
  job.pooled.as<Stored>()[window] = convert<Stored>(largest);
  if (job.positions.data != nullptr) job.positions.as<int>()[window] = winner;
}

/// Row by row, so that a large window's sum keeps its last terms.
template <class Stored>
SHEAF_INLINE void pool_mean(const Pooling& job, const Stored* plane, const Windows::Span& down,
                            const Windows::Span& across, std::int64_t window) {
  using T = ComputeType<Stored>;
  T total = 0;
  for (std::int64_t y = down.first; y < down.end; ++y) {
    T row = 0;
    for (std::int64_t x = across.first; x < across.end; ++x) row += convert<T>(plane[y * job.columns.size.value + x]);
    total += row;
  }
  job.pooled.as<Stored>()[window] = convert<Stored>(total / static_cast<T>(job.divisor_of(down, across)));
}

}  // namespace sheaf::detail
