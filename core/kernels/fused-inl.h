// Element-wise functors with several results, each beside the one for its gradient. `apply` reads `in` and writes
// `out`. Include once per target, after elementwise-inl.h.

#ifndef SHEAF_FUSED_OPS

#include "core/kernels/settings.h"

// clang-format off
#define SHEAF_FUSED_OPS(X)                                                                                          \
  X(LstmCell, lstm_cell) X(LstmCellGrad, lstm_cell_grad) X(GruCell, gru_cell) X(GruCellGrad, gru_cell_grad)         \
  X(NormalSample, normal_sample) X(NormalSampleGrad, normal_sample_grad)                                            \
  X(TanhNormalSample, tanh_normal_sample) X(TanhNormalSampleGrad, tanh_normal_sample_grad)                          \
  X(TanhNormalLogProb, tanh_normal_log_prob) X(TanhNormalLogProbGrad, tanh_normal_log_prob_grad)                    \
  X(Standardize, standardize) X(MergeMoments, merge_moments) X(CheckedWeight, checked_weight)                      \
  X(MaximumGrads, maximum_grad) X(NormalLogProbGrads, normal_log_prob_grad) X(Normalize, normalize)                 \
  X(NormalizeTerms, normalize_terms) X(NormalizeGrad, normalize_grad) X(Cross, cross)
// clang-format on

#define SHEAF_ENUMERATOR(Functor, name) name,
enum class sheaf::detail::FusedOp : std::uint8_t { SHEAF_FUSED_OPS(SHEAF_ENUMERATOR) };
#undef SHEAF_ENUMERATOR

#endif  // SHEAF_FUSED_OPS

#ifdef SHEAF_TARGET

#define SHEAF_APPLY(Outputs, Inputs)                           \
  static constexpr int outputs = (Outputs), inputs = (Inputs); \
  template <class V>                                           \
  static SHEAF_INLINE void apply(V* out, const V* in)

namespace sheaf::detail::SHEAF_TARGET {

// Recurrent cells. A gradient works the activations out again, which costs less than storing and loading them.
// A cell also takes whether its state is reset before the next step, and gives that step's state.

/// From the input, forget, cell and output gates, and c.
template <class V>
struct LstmStep {
  SHEAF_INLINE explicit LstmStep(const V* in)
      : i(logistic(in[0])),
        f(logistic(in[1])),
        g(tanh(in[2])),
        o(logistic(in[3])),
        c(f * in[4] + i * g),
        tanh_c(tanh(c)) {}
  V i, f, g, o, c, tanh_c;
};

/// Gives the output, h and c.
struct LstmCell {
  SHEAF_APPLY(3, 6) {
    const LstmStep<V> step(in);
    out[0] = step.o * step.tanh_c;
    out[1] = Where::value(in[5], V(0), out[0]);
    out[2] = Where::value(in[5], V(0), step.c);
  }
};

/// Also takes the gradients of those three, and gives those of the gates and c.
struct LstmCellGrad {
  SHEAF_APPLY(5, 9) {
    const LstmStep<V> step(in);
    const V dh = in[6] + Where::value(in[5], V(0), in[7]);
    const V dc = Where::value(in[5], V(0), in[8]) + Tanh::by_first(dh * step.o, step.tanh_c);
    out[0] = Sigmoid::by_first(dc * step.g, step.i);
    out[1] = Sigmoid::by_first(dc * in[4], step.f);
    out[2] = Tanh::by_first(dc * step.i, step.g);
    out[3] = Sigmoid::by_first(dh * step.tanh_c, step.o);
    out[4] = dc * step.f;
  }
};

/// From the input's reset, update and new gates, then the state's, and h.
template <class V>
struct GruStep {
  SHEAF_INLINE explicit GruStep(const V* in)
      : r(logistic(in[0] + in[3])), z(logistic(in[1] + in[4])), n(tanh(in[2] + r * in[5])) {}
  V r, z, n;
};

/// Gives the output and h.
struct GruCell {
  SHEAF_APPLY(2, 8) {
    const GruStep<V> step(in);
    out[0] = step.n + step.z * (in[6] - step.n);
    out[1] = Where::value(in[7], V(0), out[0]);
  }
};

/// Also takes the gradients of those two, and gives those of the gates and h.
struct GruCellGrad {
  SHEAF_APPLY(7, 10) {
    const GruStep<V> step(in);
    const V dh = in[8] + Where::value(in[7], V(0), in[9]), dn = Tanh::by_first(dh * (V(1) - step.z), step.n);
    out[0] = out[3] = Sigmoid::by_first(dn * in[5], step.r);
    out[1] = out[4] = Sigmoid::by_first(dh * (in[6] - step.n), step.z);
    out[2] = dn;
    out[5] = dn * step.r;
    out[6] = dh * step.z;
  }
};

// Two gradients of one element-wise op, from the result's gradient and the inputs

struct MaximumGrads {
  SHEAF_APPLY(2, 3) {
    out[0] = LargerGrad::value(in[0], in[1], in[2]);
    out[1] = LargerGrad::value(in[0], in[2], in[1]);
  }
};

/// Those of loc and scale.
struct NormalLogProbGrads {
  SHEAF_APPLY(2, 4) {
    out[0] = evaluate<BySecond<NormalLogProb>>(in);
    out[1] = evaluate<ByThird<NormalLogProb>>(in);
  }
};

/// The cross product, from the three parts of each vector.
struct Cross {
  SHEAF_APPLY(3, 6) {
    out[0] = times(in[1], in[5]) - times(in[2], in[4]);
    out[1] = times(in[2], in[3]) - times(in[0], in[5]);
    out[2] = times(in[0], in[4]) - times(in[1], in[3]);
  }
};

// Statistics

/// From x, the mean, the variance and epsilon. With a mean of 0, it is its own gradient.
struct Standardize {
  SHEAF_APPLY(1, 4) { out[0] = (in[0] - in[1]) / sqrt(in[2] + in[3]); }
};

/// From x, its mean, a scale and a shift.
struct Normalize {
  SHEAF_APPLY(1, 4) { out[0] = (in[0] - in[1]) * in[2] + in[3]; }
};

/// From the gradient, x, its mean and the inverse of its spread. Gives the terms of the weight's gradient.
struct NormalizeTerms {
  SHEAF_APPLY(1, 4) { out[0] = times(in[0], (in[1] - in[2]) * in[3]); }
};

/// From the gradient, x, its mean, the inverse of its spread, the weight, and the means of the weighted gradient by
/// itself and times x standardised.
struct NormalizeGrad {
  SHEAF_APPLY(1, 7) { out[0] = times(times(in[0], in[4]) - in[5] - times((in[1] - in[2]) * in[3], in[6]), in[3]); }
};

/// Chan, Golub and LeVeque's rule for two samples together. From the mean, the variance and the size of each.
struct MergeMoments {
  SHEAF_APPLY(2, 6) {
    const V shift = in[3] - in[0], share = in[5] / (in[2] + in[5]);
    out[0] = in[0] + shift * share;
    out[1] = Lerp::value(in[1], in[4], share) + shift * shift * share * (V(1) - share);
  }
};

/// From a weight to draw by, and whether only its sign is wanted. NaN if it is negative or not finite.
struct CheckedWeight {
  SHEAF_APPLY(1, 2) {
    out[0] = select(in[0] >= V(0) && in[0] < V(INFINITY), Where::value(in[1], Sign::value(in[0]), in[0]), V(NAN));
  }
};

// Samples with their log-probabilities

/// From loc, scale and noise. The noise gives the density directly, with nothing to cancel.
struct NormalSample {
  SHEAF_APPLY(2, 3) {
    out[0] = in[0] + in[1] * in[2];
    out[1] = V(-0.5) * in[2] * in[2] - log(in[1]) - V(0.91893853320467274);
  }
};

/// Also takes the gradients of the two results, and gives those of loc and scale.
struct NormalSampleGrad {
  SHEAF_APPLY(2, 5) {
    out[0] = in[3];
    out[1] = in[3] * in[2] - settled(in[4], in[4] / in[1]);
  }
};

/// From loc, scale, noise, and the low and high bounds.
struct TanhNormalSample {
  SHEAF_APPLY(2, 5) {
    NormalSample::apply(out, in);
    const V u = out[0], half = V(0.5) * (in[4] - in[3]);
    out[0] = Squash::value(u, in[3], in[4]);
    // log(1 - tanh(u)^2), in a form that stays finite when tanh(u) rounds to 1.
    out[1] = out[1] - log(half) - V(2) * (V(0.69314718055994531) - u - softplus(V(-2) * u));
  }
};

struct TanhNormalSampleGrad {
  SHEAF_APPLY(2, 7) {
    const V y = tanh(in[0] + in[1] * in[2]), half = V(0.5) * (in[4] - in[3]);
    out[0] = Tanh::by_first(in[5] * half, y) + in[6] * (y + y);
    out[1] = out[0] * in[2] - settled(in[6], in[6] / in[1]);
  }
};

/// From the value, loc, scale, the low and high bounds, and how far inside ±1 the rescaled value is kept.
template <class V>
struct Unsquashed {
  SHEAF_INLINE explicit Unsquashed(const V* in)
      : half(V(0.5) * (in[4] - in[3])),
        given((in[0] - V(0.5) * (in[3] + in[4])) / half),
        y(Clamp::value(given, in[5] - V(1), V(1) - in[5])),
        log_above(log1p(y)),
        log_below(log1p(-y)),
        u(V(0.5) * (log_above - log_below)) {}
  V half, given, y, log_above, log_below, u;
};

struct TanhNormalLogProb {
  SHEAF_APPLY(1, 6) {
    const Unsquashed<V> x(in);
    out[0] = NormalLogProb::value(x.u, in[1], in[2]) - x.log_above - x.log_below - log(x.half);
  }
};

/// Also takes the result's gradient, and gives those of the value, loc and scale.
struct TanhNormalLogProbGrad {
  SHEAF_APPLY(3, 7) {
    const Unsquashed<V> x(in);
    out[1] = BySecond<NormalLogProb>::value(in[6], x.u, in[1], in[2]);
    out[2] = ByThird<NormalLogProb>::value(in[6], x.u, in[1], in[2]);
    out[0] = select(x.y == x.given, (in[6] * (x.y + x.y) - out[1]) / ((V(1) - x.y) * (V(1) + x.y) * x.half), V(0));
  }
};

}  // namespace sheaf::detail::SHEAF_TARGET

#undef SHEAF_APPLY

#endif  // SHEAF_TARGET
