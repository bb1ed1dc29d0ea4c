#pragma once

// What chooses a functor, and the numbers that it works with.

#include <cstdint>

namespace sheaf::detail {

/// The functors of elementwise-inl.h, fused-inl.h and rows-inl.h.
enum class MapOp : std::uint8_t;
enum class FusedOp : std::uint8_t;
enum class RowOp : std::uint8_t;

/// How many operands of each kind a row functor has, in their order. The second and the last have one value for a row.
struct RowOperands {
  static constexpr int most = 8;

  int outputs = 0, row_outputs = 0, inputs = 0, row_inputs = 0;
  /// Whether it calls `at.keep`.
  bool keeps = false;
};

/// The first four are the functors of reductions-inl.h. A product is Unbounded, and takes only compute types.
enum class ReduceOp : std::uint8_t { sum, sum_squares, max, min, argmax, argmin, product };

inline bool gives_position(ReduceOp op) { return op == ReduceOp::argmax || op == ReduceOp::argmin; }

/// What a matrix product can apply to its result.
enum class Activation : std::uint8_t { none, relu, tanh };

/// The functors of scale_mappings-inl.h.
enum class ScaleMapping : std::uint8_t { softplus, exp, expln, relu, identity };

/// `max(mapping(raw + bias) + floor, lower_bound)`.
struct ScaleRule {
  ScaleMapping mapping;
  double bias, floor, lower_bound;
};

struct AdamRule {
  double beta1, beta2, eps, weight_decay;
  /// AdamW: decay shrinks the parameter and stays out of the gradient.
  bool decoupled;
};

}  // namespace sheaf::detail
