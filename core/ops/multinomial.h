#pragma once

#include "sheaf/random.h"

namespace sheaf::detail {

/// Draws `count` positions for each row of `sums`, which are contiguous running sums of weights, in f64.
Tensor draw_by_sums(const Tensor& sums, std::int64_t count, const std::optional<Generator>& generator);

}  // namespace sheaf::detail
