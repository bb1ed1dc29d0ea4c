// Functors that reduce a row to a few statistics and then map it again. Include once per target, after
// reductions-inl.h.
//
// A back end gives `apply` a row, whose `Value` is the `V` of portable.h. It has
//
//   fold<Fold>(f)   the fold of `f(at)` over the elements
//   each(f)         calls `f(at)` for every element, perhaps twice; only here may `f` put results
//   get(i)          the row's own input i
//   put(i, value)   sets the row's own output i
//   wants(i)        whether output i is asked for, counting the element-wise ones first
//   length()
//   require(condition, value)   refuses the job unless the condition holds
//
// and `at`, one element, has
//
//   at[i]  at.position  at.put(i, value)
//   at.keep(value), at.kept(f)   carry a value from one pass to a later one; a GPU calls `f()` to work it out again
//   at.sum_before(value)         the sum of the earlier elements' values, in one pass of a functor that `is_in_order`

#ifndef SHEAF_ROW_OPS

#include "core/kernels/settings.h"

// clang-format off
#define SHEAF_ROW_OPS(X)                                                                                            \
  X(Softmax, softmax) X(SoftmaxGrad, softmax_grad) X(LogSoftmax, log_softmax) X(LogSoftmaxGrad, log_softmax_grad)   \
  X(ClassLogProb, class_log_prob) X(DrawClass, draw_class) X(Variance, variance) X(LayerNorm, layer_norm)           \
  X(LayerNormGrad, layer_norm_grad) X(ProdGrad, prod_grad) X(NormalizeSums, normalize_sums)
// clang-format on

#define SHEAF_ENUMERATOR(Functor, name) name,
enum class sheaf::detail::RowOp : std::uint8_t { SHEAF_ROW_OPS(SHEAF_ENUMERATOR) };
#undef SHEAF_ENUMERATOR

#endif  // SHEAF_ROW_OPS

#ifdef SHEAF_TARGET

#define SHEAF_ROW(...)                                   \
  static constexpr RowOperands operands = {__VA_ARGS__}; \
  template <class Row, class V = typename Row::Value>    \
  static SHEAF_INLINE void apply(Row& row)
/// A function of `at`.
#define SHEAF_AT [=]([[maybe_unused]] auto& at) __attribute__((always_inline))

namespace sheaf::detail::SHEAF_TARGET {

struct RowFunctor {
  static constexpr bool is_in_order = false;
};

// Softmax and its kin

/// The exponentials of input 0 less its peak. In a row that is all masked every one is 0, and infinite logits tie.
template <class V>
struct Exponentials {
  template <class Row>
  SHEAF_INLINE explicit Exponentials(Row& row) {
    peak = row.template fold<MaxFold>(SHEAF_AT { return at[0]; });
    const V offset = shift = select(peak == V(-INFINITY), V(0), peak);
    total = row.template fold<SumFold>(SHEAF_AT { return at.keep(exp(below(at[0], offset))); });
    // The peak's own weight is 1, so this changes only a masked row.
    divisor = larger(total, V(1));
  }

  static SHEAF_INLINE V below(V x, V top) { return select(x == top, V(0), x - top); }
  SHEAF_INLINE V shifted(V x) const { return below(x, shift); }
  template <class At>
  SHEAF_INLINE V weight(At& at) const {
    return at.kept([&]() __attribute__((always_inline)) { return exp(shifted(at[0])); });
  }

  V peak, shift, total, divisor;
};

/// Gives the chances, the row's logsumexp, or both.
struct Softmax : RowFunctor {
  SHEAF_ROW(.outputs = 1, .row_outputs = 1, .inputs = 1, .keeps = true) {
    const Exponentials<V> parts(row);
    const V share = V(1) / parts.divisor;
    if (row.wants(0)) row.each(SHEAF_AT { at.put(0, parts.weight(at) * share); });
    if (row.wants(1)) row.put(0, log(parts.divisor) + parts.peak);
  }
};

/// From the gradient and the chances.
struct SoftmaxGrad : RowFunctor {
  SHEAF_ROW(.outputs = 1, .inputs = 2) {
    const V mean = row.template fold<SumFold>(SHEAF_AT { return times(at[0], at[1]); });
    row.each(SHEAF_AT { at.put(0, times(at[1], at[0] - mean)); });
  }
};

struct LogSoftmax : RowFunctor {
  SHEAF_ROW(.outputs = 1, .inputs = 1, .keeps = true) {
    const Exponentials<V> parts(row);
    const V log_total = log(parts.divisor);
    row.each(SHEAF_AT { at.put(0, parts.shifted(at[0]) - log_total); });
  }
};

/// From the gradient and the result.
struct LogSoftmaxGrad : RowFunctor {
  SHEAF_ROW(.outputs = 1, .inputs = 2) {
    const V total = row.template fold<SumFold>(SHEAF_AT { return at[0]; });
    row.each(SHEAF_AT { at.put(0, at[0] - times(exp(at[1]), total)); });
  }
};

/// Puts the log-probability of class `chosen` and, if they are asked for, its slopes by the logits. Both times `sign`.
template <class Row, class V>
SHEAF_INLINE void put_log_prob(Row& row, const Exponentials<V> parts, V chosen, V sign) {
  const V logit = row.template fold<SumFold>(SHEAF_AT { return select(at.position == chosen, at[0], V(0)); });
  row.put(0, sign * (parts.shifted(logit) - log(parts.divisor)));
  if (!row.wants(0)) return;
  const V share = sign / parts.divisor;
  row.each(SHEAF_AT { at.put(0, select(at.position == chosen, sign, V(0)) - parts.weight(at) * share); });
}

/// From the logits, and the row's class and sign. With a sign of -1 it is the cross entropy.
struct ClassLogProb : RowFunctor {
  SHEAF_ROW(.outputs = 1, .row_outputs = 1, .inputs = 1, .row_inputs = 2, .keeps = true) {
    const V chosen = row.get(0);
    row.require(chosen >= V(0) && chosen < row.length(), chosen);
    put_log_prob(row, Exponentials<V>(row), chosen, row.get(1));
  }
};

/// Takes a uniform number in place of the class, and gives the class too.
struct DrawClass {
  static constexpr bool is_in_order = true;
  SHEAF_ROW(.outputs = 1, .row_outputs = 2, .inputs = 1, .row_inputs = 1, .keeps = true) {
    const Exponentials<V> parts(row);
    row.require(parts.total > V(0), V(0));
    // If rounding leaves a little over, the last class that has any weight takes it.
    const V target = row.get(0) * parts.total, chosen = row.template fold<MaxFold>(SHEAF_AT {
      const V weight = parts.weight(at), before = at.sum_before(weight);
      return select(weight > V(0) && before <= target, at.position, V(0));
    });
    row.put(1, chosen);
    put_log_prob(row, parts, chosen, V(1));
  }
};

// Moments

/// The mean of input 0, and the sum of its squared deviations in `unit`s.
template <class V>
struct Moments {
  /// A variance far under `floor` does not matter. Without `centres`, the mean counts as 0.
  template <class Row>
  SHEAF_INLINE Moments(Row& row, V floor, bool centres = true) : rough(0), correction(0), unit(1) {
    if (centres) find_mean(row);
    const V first = rough, second = correction;
    squares = row.template fold<SumFold>(SHEAF_AT { return Square::value(at[0] - first - second); });
    const auto is_in_range = squares < V(INFINITY) && squares + floor > V(1e-25);
    if (in_all_lanes(is_in_range)) return;
    const V largest = larger(row.template fold<MaxFold>(SHEAF_AT { return abs(at[0] - first - second); }), sqrt(floor));
    const V size = unit = select(is_in_range || largest + largest == largest, V(1), largest);
    squares = row.template fold<SumFold>(SHEAF_AT { return Square::value((at[0] - first - second) / size); });
  }

  template <class Row>
  SHEAF_INLINE void find_mean(Row& row) {
    const V share = V(1) / row.length(), first = rough = row.template fold<SumFold>(SHEAF_AT { return at[0] * share; });
    // What the first mean lost to rounding is all that is left of values that lie close together and far from zero.
    correction = row.template fold<SumFold>(SHEAF_AT { return at[0] - first; }) / row.length();
    if (const auto fits = abs(correction) < V(INFINITY); !in_all_lanes(fits))
      correction = select(fits, correction, row.template fold<SumFold>(SHEAF_AT { return (at[0] - first) * share; }));
  }

  SHEAF_INLINE V deviation(V x) const { return x - rough - correction; }

  V rough, correction, squares, unit;
};

/// From x, and the row's divisor and whether to take the root. Gives the deviations, the result and the mean.
struct Variance : RowFunctor {
  SHEAF_ROW(.outputs = 1, .row_outputs = 2, .inputs = 1, .row_inputs = 2) {
    const Moments<V> moments(row, V(0));
    const V variance = moments.squares / row.get(0);
    row.put(0, moments.unit * select(row.get(1) != V(0), sqrt(variance), moments.unit * variance));
    row.put(1, select(moments.correction == moments.correction, moments.rough + moments.correction, moments.rough));
    if (row.wants(0)) row.each(SHEAF_AT { at.put(0, moments.deviation(at[0])); });
  }
};

/// From x, the weight, the bias, epsilon, and whether to take the mean away, which RMSNorm does not. Gives the result
/// and, for the gradient, x standardised and its spread.
struct LayerNorm : RowFunctor {
  SHEAF_ROW(.outputs = 2, .row_outputs = 1, .inputs = 3, .row_inputs = 2) {
    const V eps = row.get(0);
    const Moments<V> moments(row, eps, !in_all_lanes(row.get(1) == V(0)));
    const V spread = moments.unit * sqrt(moments.squares / row.length() + eps / moments.unit / moments.unit);
    const V scale = select(spread == V(0), spread, V(1) / spread);
    row.put(0, spread);
    row.each(SHEAF_AT {
      const V standard = moments.deviation(at[0]) * scale;
      at.put(0, standard * at[1] + at[2]);
      at.put(1, standard);
    });
  }
};

/// From the gradient, x standardised, the weight, the spread and that choice. Gives x's gradient and the terms of the
/// weight's.
struct LayerNormGrad : RowFunctor {
  SHEAF_ROW(.outputs = 2, .inputs = 3, .row_inputs = 2, .keeps = true) {
    const V scale = V(1) / row.get(0);
    const V total = row.template fold<SumFold>(SHEAF_AT { return at.keep(times(at[0], at[2])); });
    const V mean = Where::value(row.get(1), total / row.length(), V(0));
    const auto inner = SHEAF_AT {
      return at.kept([&]() __attribute__((always_inline)) { return times(at[0], at[2]); });
    };
    const V along = row.template fold<SumFold>(SHEAF_AT { return times(inner(at), at[1]); }) / row.length();
    row.each(SHEAF_AT {
      at.put(0, times(inner(at) - mean - times(at[1], along), scale));
      at.put(1, times(at[0], at[1]));
    });
  }
};

/// From the gradient, x, and the row's mean and inverse spread. Gives the sums of the gradient by itself and times x
/// standardised.
struct NormalizeSums : RowFunctor {
  SHEAF_ROW(.row_outputs = 2, .inputs = 2, .row_inputs = 2) {
    const V mean = row.get(0), inverse = row.get(1);
    row.put(0, row.template fold<SumFold>(SHEAF_AT { return at[0]; }));
    row.put(1, row.template fold<SumFold>(SHEAF_AT { return times(at[0], (at[1] - mean) * inverse); }));
  }
};

/// From x, x with 1 for each 0 or NaN and the sign of each infinity, the row's product of that, and the row's gradient.
/// An element's slope is the product of the others, in which a 0 outweighs anything.
struct ProdGrad : RowFunctor {
  SHEAF_ROW(.outputs = 1, .inputs = 2, .row_inputs = 2) {
    const auto is_zero = SHEAF_AT { return indicator<V>(at[0] == V(0)); };
    const auto is_infinite = SHEAF_AT { return indicator<V>(abs(at[0]) == V(INFINITY)); };
    const auto is_nan = SHEAF_AT { return indicator<V>(at[0] != at[0]); };
    const V zeros = row.template fold<SumFold>(is_zero), infinities = row.template fold<SumFold>(is_infinite),
            nans = row.template fold<SumFold>(is_nan), product = row.get(0), grad = row.get(1);
    // A product that has underflowed still has its sign.
    const V infinity = select(product + V(1) / product < V(0), V(-INFINITY), V(INFINITY));
    row.each(SHEAF_AT {
      const V all = select(nans > is_nan(at), V(NAN), select(infinities > is_infinite(at), infinity, product));
      at.put(0, select(zeros > is_zero(at), V(0), times(grad, all / at[1])));
    });
  }
};

}  // namespace sheaf::detail::SHEAF_TARGET

#undef SHEAF_ROW
#undef SHEAF_AT

#endif  // SHEAF_TARGET
