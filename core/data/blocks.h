#pragma once

// To draw from very many weights, draw a block of them by its sum, and then a place within that block.

#include "core/ops/multinomial.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

inline std::int64_t whole_blocks(std::int64_t size, std::int64_t block) { return (size + block - 1) / block * block; }

/// `multinomial` with replacement, for weights that need no checks.
inline Tensor draw_positions(const Tensor& weights, std::int64_t count, const std::optional<Generator>& generator) {
  return draw_by_sums(cumsum(to(weights, DType::f64), -1), count, generator);
}

}  // namespace sheaf::detail
