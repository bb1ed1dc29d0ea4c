#pragma once

// To draw from very many weights, draw a block of them by its sum, and then a place within that block.

#include "sheaf/ops.h"
#include "sheaf/random.h"

namespace sheaf::detail {

inline std::int64_t whole_blocks(std::int64_t size, std::int64_t block) { return (size + block - 1) / block * block; }

inline Tensor draw_positions(const Tensor& weights, std::int64_t count, const std::optional<Generator>& generator) {
  return multinomial(is_floating_point(weights.dtype()) ? weights : to(weights, DType::f32), count, {true, generator});
}

/// For each of the `chosen` rows of `blocks`, a position in the flattened whole.
inline Tensor draw_within(const Tensor& blocks, const Tensor& chosen, const std::optional<Generator>& generator) {
  return chosen * blocks.size(1) + squeeze(draw_positions(blocks[chosen], 1, generator), 1);
}

}  // namespace sheaf::detail
