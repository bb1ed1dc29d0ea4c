#pragma once

// What an element-wise functor says about itself, besides its arithmetic.

#include <algorithm>
#include <cstdint>

#include "core/kernels/portable.h"
#include "core/kernels/settings.h"

namespace sheaf::detail {

inline constexpr int max_map_inputs = 4;

/// The types that an op takes, and the one that it gives.
enum class Domain : std::uint8_t {
  any,      // gives the promoted type
  numeric,  // the same, but refuses bool
  real,     // the same, but integers become f32
  test,     // computes in the promoted type and gives bool
};

/// Where an argument of a gradient comes from: the result's gradient, the result, an input, or the number 0.
enum class Source : std::uint8_t { unused, grad, result, first, second, third, zero };

/// The gradient of one input, as another element-wise op. Only the sources that it names are saved. An input without
/// a rule has a gradient of zero.
struct GradientRule {
  constexpr int arguments() const {
    return static_cast<int>(std::find(from, from + max_map_inputs, Source::unused) - from);
  }

  MapOp op{};
  Source from[max_map_inputs] = {};
};

struct GradientRules {
  GradientRule first = {}, second = {}, third = {};
};

/// A functor's own account of itself, for code that has only its MapOp.
struct MapTraits {
  const char* name;
  int inputs;
  Domain domain;
  GradientRule gradients[max_map_inputs];
};

template <int Inputs, Domain TypeDomain>
struct MapFunctor {
  static constexpr int inputs = Inputs;
  static constexpr Domain domain = TypeDomain;
  static constexpr bool accepts_integers = TypeDomain != Domain::real;
  static constexpr GradientRules gradients = {};
  /// A long chain of dependent steps, which a CPU runs faster on several vectors at once.
  static constexpr bool is_long_chain = false;
};

}  // namespace sheaf::detail
