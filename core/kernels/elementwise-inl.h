// Every element-wise op: its arithmetic and its gradient rules. See portable.h for what a functor may use.
//
// To add one, write its functor and list it here, declare it in <sheaf/ops/elementwise.h>, and give it a row in
// tests/ops/elementwise_cases.cc.

#ifndef SHEAF_MAP_OPS

#include "core/kernels/map_op.h"

// clang-format off
// Each of these becomes the public `Tensor name(const Tensor&)`.
#define SHEAF_UNARY_OPS(X)                                                                                          \
  X(Neg, neg) X(Abs, abs) X(Sign, sign) X(Square, square) X(Floor, floor) X(Ceil, ceil) X(Round, round)             \
  X(Reciprocal, reciprocal) X(Sqrt, sqrt) X(Rsqrt, rsqrt) X(Exp, exp) X(Expm1, expm1) X(Log, log) X(Log1p, log1p)   \
  X(Sin, sin) X(Cos, cos) X(Tanh, tanh) X(Sigmoid, sigmoid) X(Relu, relu) X(Silu, silu) X(Softplus, softplus)       \
  X(Asin, asin) X(Acos, acos) X(Atanh, atanh) X(Erf, erf) X(Gelu, gelu) X(Log2, log2) X(Log10, log10)               \
  X(Tan, tan) X(Atan, atan) X(Trunc, trunc) X(LogicalNot, logical_not) X(IsNan, isnan) X(IsFinite, isfinite)        \
  X(IsInf, isinf) X(Mish, mish) X(Softsign, softsign)

// Each of these becomes the public `Tensor name(const Operand&, const Operand&)`.
#define SHEAF_BINARY_OPS(X)                                                                                         \
  X(Add, add) X(Sub, sub) X(Mul, mul) X(Div, div) X(FloorDivide, floor_divide) X(Remainder, remainder)              \
  X(Atan2, atan2) X(Maximum, maximum) X(Minimum, minimum) X(ClampMin, clamp_min) X(ClampMax, clamp_max)             \
  X(Eq, eq) X(Ne, ne) X(Lt, lt) X(Le, le) X(Gt, gt) X(Ge, ge) X(LogicalAnd, logical_and) X(LogicalOr, logical_or) \
  X(LogicalXor, logical_xor)

// These have a front end of their own.
#define SHEAF_OTHER_OPS(X)                                                                                          \
  X(Copy, copy) X(Pow, pow) X(Lerp, lerp) X(Clamp, clamp) X(Where, where) X(LeakyRelu, leaky_relu) X(Elu, elu)      \
  X(MulAdd, mul_add) X(Weigh, weigh) X(BelowPeak, below_peak) X(NormalLogProb, normal_log_prob)                     \
  X(LogRatio, log_ratio) X(LogSigmoid, logsigmoid) X(LogAddExp, logaddexp) X(NanToNum, nan_to_num) X(Huber, huber)  \
  X(BinaryCrossEntropy, binary_cross_entropy) X(RaceKey, race_key) X(HuberBetween, huber_between)                   \
  X(Descend, descend) X(ZerothPower, zeroth_power) X(ThirdPower, third_power) X(InverseSquare, inverse_square)       \
  X(Squash, squash) X(AddWeighed, add_weighed) X(DecaySquares, decay_squares) X(OverRoot, over_root)

// These serve gradient rules, and are linear in their first input, which is the result's gradient. Those of the first
// list only step with their other inputs. The rest get their own slopes from their formulas: see core/ops/formulas.h.
#define SHEAF_STEP_GRADIENT_OPS(X)                                                                                  \
  X(ByFirst<Abs>, abs_grad) X(ByFirst<Relu>, relu_grad) X(ByFirst<LeakyRelu>, leaky_relu_grad)                      \
  X(BySecond<Remainder>, remainder_grad) X(LargerGrad, larger_grad) X(KeepIfLe, keep_if_le) X(KeepIfLt, keep_if_lt) \
  X(ByFirst<Clamp>, clamp_grad) X(BySecond<Clamp>, clamp_low_grad) X(ByThird<Clamp>, clamp_high_grad)               \
  X(ByFirst<NanToNum>, nan_to_num_grad)
#define SHEAF_SMOOTH_GRADIENT_OPS(X)                                                                                \
  X(ByFirst<Square>, square_grad) X(ByFirst<Reciprocal>, reciprocal_grad) X(ByFirst<Sqrt>, sqrt_grad)               \
  X(ByFirst<Rsqrt>, rsqrt_grad) X(ByFirst<Expm1>, expm1_grad) X(ByFirst<Log1p>, log1p_grad)                         \
  X(ByFirst<Sin>, sin_grad) X(ByFirst<Cos>, cos_grad) X(ByFirst<Tanh>, tanh_grad) X(ByFirst<Sigmoid>, sigmoid_grad) \
  X(ByFirst<Elu>, elu_grad) X(ByFirst<Silu>, silu_grad) X(ByFirst<Softplus>, softplus_grad)                         \
  X(ByFirst<Asin>, asin_grad) X(ByFirst<Acos>, acos_grad) X(ByFirst<Atanh>, atanh_grad) X(ByFirst<Erf>, erf_grad)   \
  X(ByFirst<Gelu>, gelu_grad) X(ByFirst<Log2>, log2_grad) X(ByFirst<Log10>, log10_grad) X(BySecond<Div>, div_grad)  \
  X(ByFirst<Pow>, pow_base_grad) X(BySecond<Pow>, pow_exponent_grad) X(ByThird<Lerp>, lerp_weight_grad)             \
  X(ByFirst<Atan2>, atan2_y_grad) X(BySecond<Atan2>, atan2_x_grad) X(ByFirst<Lerp>, lerp_start_grad)                \
  X(BySecond<NormalLogProb>, normal_loc_grad) X(ByThird<NormalLogProb>, normal_scale_grad)                          \
  X(ByFirst<Div>, numerator_grad) X(BySecond<LogRatio>, log_ratio_grad) X(ByFirst<Tan>, tan_grad)                   \
  X(ByFirst<Atan>, atan_grad) X(ByFirst<LogSigmoid>, logsigmoid_grad) X(ByFirst<LogAddExp>, logaddexp_grad)         \
  X(ByFirst<Huber>, huber_grad) X(ByFirst<BinaryCrossEntropy>, logit_grad)                                          \
  X(BySecond<BinaryCrossEntropy>, label_grad) X(DeviationGrad, deviation_grad)                                      \
  X(ByFirst<ThirdPower>, third_power_grad) X(ByFirst<InverseSquare>, inverse_square_grad)                           \
  X(ByFirst<Squash>, squash_grad) X(ByFirst<Mish>, mish_grad) X(ByFirst<Softsign>, softsign_grad)

// These can also run over a list of tensors in one kernel.
#define SHEAF_LIST_OPS(X)                                                                                           \
  X(Copy, copy) X(Neg, neg) X(Add, add) X(Sub, sub) X(Mul, mul) X(Div, div) X(Lerp, lerp) X(Clamp, clamp)           \
  X(MulAdd, mul_add) X(Descend, descend) X(DecaySquares, decay_squares) X(OverRoot, over_root)

#define SHEAF_MAP_OPS(X)                                                                                            \
  SHEAF_UNARY_OPS(X) SHEAF_BINARY_OPS(X) SHEAF_OTHER_OPS(X) SHEAF_STEP_GRADIENT_OPS(X) SHEAF_SMOOTH_GRADIENT_OPS(X)
// clang-format on

#define SHEAF_ENUMERATOR(Functor, name) name,
enum class sheaf::detail::MapOp : std::uint8_t { SHEAF_MAP_OPS(SHEAF_ENUMERATOR) };
#undef SHEAF_ENUMERATOR

#endif  // SHEAF_MAP_OPS

#ifdef SHEAF_TARGET

#define SHEAF_FORMULA(name) \
  template <class V>        \
  static SHEAF_INLINE V name
#define SHEAF_VALUE SHEAF_FORMULA(value)
/// For an op whose first input alone has a gradient: the name of the gradient's op, and what follows `g` in its call.
#define SHEAF_GRADIENT(op, ...)                                                  \
  static constexpr GradientRules gradients = {{MapOp::op, {grad, __VA_ARGS__}}}; \
  SHEAF_FORMULA(by_first)

namespace sheaf::detail::SHEAF_TARGET {

using enum Source;

/// The result's gradient, unchanged.
inline constexpr GradientRule pass = {MapOp::copy, {grad}};

/// `gradient`, which is `g` times a slope, but 0 where that is 0 times an infinity. A result that has no part in the
/// loss gives no gradient, however steep it is, and neither does one that is flat. Only 0 and the infinities are their
/// own doubles.
template <class V>
SHEAF_INLINE V settled(V g, V gradient) {
  if (in_all_lanes(gradient == gradient)) return gradient;
  return select(gradient != gradient && g + g == g, V(0), gradient);
}

/// A product in which 0 outweighs an infinity.
template <class V>
SHEAF_INLINE V times(V a, V b) {
  const V product = a * b;
  if (in_all_lanes(product == product)) return product;
  return select(product != product && (a == V(0) || b == V(0)), V(0), product);
}

/// The gradient of one of a functor's inputs, as an op of its own.
#define SHEAF_GRADIENT_OP(Name, input)                                           \
  template <class Functor>                                                       \
  struct Name : MapFunctor<Functor::gradients.input.arguments(), Domain::real> { \
    template <class V, class... Rest>                                            \
    static SHEAF_INLINE V value(V g, Rest... kept) {                             \
      return settled(g, Functor::by_##input(g, kept...));                        \
    }                                                                            \
  };
SHEAF_GRADIENT_OP(ByFirst, first)
SHEAF_GRADIENT_OP(BySecond, second)
SHEAF_GRADIENT_OP(ByThird, third)

template <class V, class Condition>
SHEAF_INLINE V indicator(Condition condition) {
  return select(condition, V(1), V(0));
}

/// These two give NaN if either argument is NaN.
template <class V>
SHEAF_INLINE V larger(V x, V y) {
  return select(x == x, greater_of(x, y), x);
}

template <class V>
SHEAF_INLINE V smaller(V x, V y) {
  return select(x == x, lesser_of(x, y), x);
}

/// The exponent is never positive, so the tiny results of very negative inputs are not lost to overflow.
template <class V>
SHEAF_INLINE V logistic(V x) {
  const V e = exp(-abs(x));
  return select(x < V(0), e, V(1)) / (V(1) + e);
}

// Arithmetic

struct Copy : MapFunctor<1, Domain::any> {
  SHEAF_VALUE(V x) { return x; }
  static constexpr GradientRules gradients = {pass};
};

struct Add : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V a, V b) { return a + b; }
  static constexpr GradientRules gradients = {pass, pass};
};

struct Sub : MapFunctor<2, Domain::numeric> {
  SHEAF_VALUE(V a, V b) { return a - b; }
  static constexpr GradientRules gradients = {pass, {MapOp::neg, {grad}}};
};

struct Mul : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V a, V b) { return a * b; }
  static constexpr GradientRules gradients = {{MapOp::weigh, {grad, second}}, {MapOp::weigh, {grad, first}}};
};

/// For gradients, and for terms whose chance may be 0.
struct Weigh : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V a, V b) { return times(a, b); }
  static constexpr GradientRules gradients = Mul::gradients;
};

struct AddWeighed : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V total, V a, V b) { return total + times(a, b); }
};

struct MulAdd : MapFunctor<3, Domain::numeric> {
  SHEAF_VALUE(V a, V b, V c) { return a * b + c; }
  static constexpr GradientRules gradients = {{MapOp::weigh, {grad, second}}, {MapOp::weigh, {grad, first}}, pass};
};

struct Descend : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V parameter, V direction, V rate) { return parameter - direction * rate; }
};

/// These two are RMSprop's.
struct DecaySquares : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V average, V x, V share) { return average + share * (x * x - average); }
};

struct OverRoot : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V x, V variance, V eps) { return x / (sqrt(greater_of(V(0), variance)) + eps); }
};

struct Div : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V a, V b) { return a / b; }
  static constexpr GradientRules gradients = {{MapOp::numerator_grad, {grad, second}},
                                              {MapOp::div_grad, {grad, first, second}}};
  SHEAF_FORMULA(by_first)(V g, V b) { return g / b; }
  SHEAF_FORMULA(by_second)(V g, V a, V b) {
    // The slope alone may be out of range where the gradient is not.
    const V quotient = a / b, slope = quotient / b;
    if (in_all_lanes(slope + slope != slope)) return -(g * slope);
    return -select(slope + slope == slope, times(g / b, quotient), g * slope);
  }
};

/// Whether `rest`, which `fmod` left with the dividend's sign, lacks that of the divisor `b`.
template <class V>
SHEAF_INLINE auto has_other_sign(V rest, V b) {
  return (rest < V(0) && b > V(0)) || (rest > V(0) && b < V(0));
}

struct FloorDivide : MapFunctor<2, Domain::numeric> {
  SHEAF_VALUE(V a, V b) {
    if constexpr (std::integral<V>) {
      return floor_divide(a, b);
    } else {
      // By way of the exact remainder: floor(1 / 0.1) is 10, where the true quotient is just under it.
      const V rest = fmod(a, b), quotient = round((a - select(b == V(0), b, rest)) / b);
      return quotient - indicator<V>(has_other_sign(rest, b));
    }
  }
};

struct Remainder : MapFunctor<2, Domain::numeric> {
  SHEAF_VALUE(V a, V b) {
    if constexpr (std::integral<V>) {
      return remainder(a, b);
    } else {
      const V rest = fmod(a, b);
      return select(has_other_sign(rest, b), rest + b, rest);
    }
  }
  static constexpr GradientRules gradients = {pass, {MapOp::remainder_grad, {grad, first, second}}};
  SHEAF_FORMULA(by_second)(V g, V a, V b) { return -g * FloorDivide::value(a, b); }
};

struct Pow : MapFunctor<2, Domain::numeric> {
  SHEAF_VALUE(V a, V b) { return pow(a, b); }
  static constexpr GradientRules gradients = {{MapOp::pow_base_grad, {grad, first, second}},
                                              {MapOp::pow_exponent_grad, {grad, first, second}}};
  SHEAF_FORMULA(by_first)(V g, V a, V b) { return g * times(b, pow(a, b - V(1))); }
  SHEAF_FORMULA(by_second)(V g, V a, V b) { return select(a == V(0) && b >= V(0), V(0), g * times(pow(a, b), log(a))); }
};

struct ZerothPower : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V /*x*/) { return V(1); }
};

struct ThirdPower : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return x * x * x; }
  SHEAF_GRADIENT(third_power_grad, first)(V g, V x) { return g * (V(3) * x * x); }
};

struct InverseSquare : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) {
    const V inverse = V(1) / x;
    return inverse * inverse;
  }
  SHEAF_GRADIENT(inverse_square_grad, first)(V g, V x) { return V(-2) * g * ThirdPower::value(V(1) / x); }
};

struct Neg : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return -x; }
  static constexpr GradientRules gradients = {{MapOp::neg, {grad}}};
};

struct Sign : MapFunctor<1, Domain::any> {
  SHEAF_VALUE(V x) { return indicator<V>(x > V(0)) - indicator<V>(x < V(0)); }
};

struct Abs : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return abs(x); }
  SHEAF_GRADIENT(abs_grad, first)(V g, V x) { return g * Sign::value(x); }
};

struct Square : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return x * x; }
  SHEAF_GRADIENT(square_grad, first)(V g, V x) { return g * (x + x); }
};

struct Floor : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return floor(x); }
};

struct Ceil : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return ceil(x); }
};

struct Trunc : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return select(x < V(0), ceil(x), floor(x)); }
};

struct Round : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return round(x); }
};

struct Lerp : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V a, V b, V w) {
    // Each half starts from its own end, which makes both ends exact. The second is kept from stepping back.
    const V span = b - a, from_start = a + w * span;
    const auto is_finite = abs(span) < V(INFINITY);
    if (in_all_lanes(is_finite && w < V(0.5))) return from_start;
    const V middle = a + V(0.5) * span, from_end = b - span * (V(1) - w);
    const V far = select(span > V(0), greater_of(middle, from_end), lesser_of(middle, from_end));
    const V usual = select(w < V(0.5), from_start, far);
    if (in_all_lanes(is_finite)) return usual;
    return select(is_finite, usual, times(V(1) - w, a) + times(w, b));
  }
  static constexpr GradientRules gradients = {{MapOp::lerp_start_grad, {grad, third}},
                                              {MapOp::weigh, {grad, third}},
                                              {MapOp::lerp_weight_grad, {grad, first, second}}};
  SHEAF_FORMULA(by_first)(V g, V w) { return g * (V(1) - w); }
  SHEAF_FORMULA(by_third)(V g, V a, V b) { return select(a == b && abs(a) == V(INFINITY), V(0), g * (b - a)); }
};

// Real functions

struct Reciprocal : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return V(1) / x; }
  SHEAF_GRADIENT(reciprocal_grad, result)(V g, V y) { return -g * y * y; }
};

struct Sqrt : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return sqrt(x); }
  SHEAF_GRADIENT(sqrt_grad, result)(V g, V y) { return g / (y + y); }
};

struct Rsqrt : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return V(1) / sqrt(x); }
  SHEAF_GRADIENT(rsqrt_grad, result)(V g, V y) { return V(-0.5) * g * y * y * y; }
};

struct Exp : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return exp(x); }
  static constexpr GradientRules gradients = {{MapOp::weigh, {grad, result}}};
};

struct Expm1 : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return expm1(x); }
  SHEAF_GRADIENT(expm1_grad, result)(V g, V y) { return g * (y + V(1)); }
};

struct Log : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return log(x); }
  static constexpr GradientRules gradients = {{MapOp::numerator_grad, {grad, first}}};
};

struct Log1p : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return log1p(x); }
  SHEAF_GRADIENT(log1p_grad, first)(V g, V x) { return g / (x + V(1)); }
};

struct Log2 : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return log2(x); }
  SHEAF_GRADIENT(log2_grad, first)(V g, V x) { return g / (x * V(0.69314718055994531)); }
};

struct Log10 : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return log10(x); }
  SHEAF_GRADIENT(log10_grad, first)(V g, V x) { return g / (x * V(2.3025850929940457)); }
};

struct Sin : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return sin(x); }
  SHEAF_GRADIENT(sin_grad, first)(V g, V x) { return g * cos(x); }
};

struct Cos : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return cos(x); }
  SHEAF_GRADIENT(cos_grad, first)(V g, V x) { return -g * sin(x); }
};

struct Tan : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return tan(x); }
  SHEAF_GRADIENT(tan_grad, first)(V g, V x) { return g * (V(1) + Square::value(tan(x))); }
};

struct Atan : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return atan2(x, V(1)); }
  SHEAF_GRADIENT(atan_grad, first)(V g, V x) { return g / (V(1) + x * x); }
};

struct Atan2 : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V y, V x) { return atan2(y, x); }
  static constexpr GradientRules gradients = {{MapOp::atan2_y_grad, {grad, first, second}},
                                              {MapOp::atan2_x_grad, {grad, first, second}}};
  SHEAF_FORMULA(by_first)(V g, V y, V x) {
    // Scaled, since the squares may leave the type's range. The origin and the infinities get 0.
    const V size = larger(abs(x), abs(y)), u = x / size, v = y / size;
    return select(size == V(0) || size == V(INFINITY), V(0), g * u / (u * u + v * v) / size);
  }
  SHEAF_FORMULA(by_second)(V g, V y, V x) { return -by_first(g, x, y); }
};

struct Asin : MapFunctor<1, Domain::real> {
  static constexpr bool is_long_chain = true;
  SHEAF_VALUE(V x) { return atan2(x, sqrt((V(1) - x) * (V(1) + x))); }
  SHEAF_GRADIENT(asin_grad, first)(V g, V x) { return g / sqrt((V(1) - x) * (V(1) + x)); }
};

struct Acos : MapFunctor<1, Domain::real> {
  static constexpr bool is_long_chain = true;
  SHEAF_VALUE(V x) { return atan2(sqrt((V(1) - x) * (V(1) + x)), x); }
  SHEAF_GRADIENT(acos_grad, first)(V g, V x) { return -Asin::by_first(g, x); }
};

struct Atanh : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) {
    const V size = abs(x), half = V(0.5) * log1p((size + size) / (V(1) - size));
    return select(x == V(0), x, select(x < V(0), -half, half));
  }
  SHEAF_GRADIENT(atanh_grad, first)(V g, V x) { return g / ((V(1) - x) * (V(1) + x)); }
};

struct Erf : MapFunctor<1, Domain::real> {
  static constexpr bool is_long_chain = true;
  SHEAF_VALUE(V x) { return erf(x); }
  /// The constant is 2 / sqrt(pi).
  SHEAF_GRADIENT(erf_grad, first)(V g, V x) { return g * V(1.1283791670955126) * gaussian(x); }
};

// Activations

struct Tanh : MapFunctor<1, Domain::real> {
  static constexpr bool is_long_chain = true;
  SHEAF_VALUE(V x) { return tanh(x); }
  SHEAF_GRADIENT(tanh_grad, result)(V g, V y) { return g * (V(1) - y * y); }
};

struct Sigmoid : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return logistic(x); }
  SHEAF_GRADIENT(sigmoid_grad, result)(V g, V y) { return g * y * (V(1) - y); }
};

struct Relu : MapFunctor<1, Domain::numeric> {
  SHEAF_VALUE(V x) { return select(x < V(0), V(0), x); }
  SHEAF_GRADIENT(relu_grad, result)(V g, V y) { return select(y <= V(0), V(0), g); }
};

struct LeakyRelu : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V x, V slope) {
    const V y = select(x > V(0), x, x * slope);
    return in_all_lanes(y == y) ? y : select(x == V(-INFINITY), times(x, slope), y);
  }
  SHEAF_GRADIENT(leaky_relu_grad, first, second)(V g, V x, V slope) { return select(x > V(0), g, g * slope); }
};

struct Elu : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V x, V alpha) { return select(x > V(0), x, alpha * expm1(x)); }
  SHEAF_GRADIENT(elu_grad, first, second)(V g, V x, V alpha) { return select(x > V(0), g, g * alpha * exp(x)); }
};

struct Silu : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return times(x, logistic(x)); }
  SHEAF_GRADIENT(silu_grad, first)(V g, V x) {
    const V s = logistic(x);
    return g * times(s, V(1) + times(x, V(1) - s));
  }
};

/// The standard normal's distribution function. erfc keeps its left tail accurate.
template <class V>
SHEAF_INLINE V normal_cdf(V x) {
  return V(0.5) * erfc(x * V(-0.70710678118654752));
}

/// Past 40 the tails are 0, which must not meet an infinity.
struct Gelu : MapFunctor<1, Domain::real> {
  static constexpr bool is_long_chain = true;
  SHEAF_VALUE(V x) { return greater_of(V(-40), x) * normal_cdf(x); }
  /// The constant is 1 / sqrt(2 pi).
  SHEAF_GRADIENT(gelu_grad, first)(V g, V x) {
    return g * (normal_cdf(x) + lesser_of(V(40), greater_of(V(-40), x)) * V(0.39894228040143268) *
                                    gaussian(x * V(-0.70710678118654752)));
  }
};

struct Softplus : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return softplus(x); }
  SHEAF_GRADIENT(softplus_grad, first)(V g, V x) { return g * logistic(x); }
};

/// `x * tanh(softplus(x))`. With `e = exp(x)`, that tanh is `n / (n + 2)` for `n = e (e + 2)`. Past 20 it is 1.
struct Mish : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) {
    const V e = exp(lesser_of(V(20), x)), n = e * (e + V(2));
    return times(x, n / (n + V(2)));
  }
  SHEAF_GRADIENT(mish_grad, first)(V g, V x) {
    const V near = lesser_of(V(20), x), e = exp(near), n = e * (e + V(2)), share = V(1) / (n + V(2));
    return g * (share * (n + times(near, V(4) * e * (e + V(1)) * share)));
  }
};

struct Softsign : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) {
    // In this form each step is monotonic, and so the whole is. Tiny inputs would overflow in it.
    const V size = abs(x), y = select(size < V(1e-20), size, V(1) / (V(1) + V(1) / size));
    return select(x < V(0), -y, y);
  }
  SHEAF_GRADIENT(softsign_grad, first)(V g, V x) { return g * InverseSquare::value(V(1) + x * Sign::value(x)); }
};

struct LogSigmoid : MapFunctor<1, Domain::real> {
  SHEAF_VALUE(V x) { return -softplus(-x); }
  SHEAF_GRADIENT(logsigmoid_grad, first)(V g, V x) { return g * logistic(-x); }
};

struct LogAddExp : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V a, V b) { return larger(a, b) + softplus(-abs(select(a == b, V(0), a - b))); }
  static constexpr GradientRules gradients = {{MapOp::logaddexp_grad, {grad, first, second}},
                                              {MapOp::logaddexp_grad, {grad, second, first}}};
  SHEAF_FORMULA(by_first)(V g, V a, V b) {
    const V gap = a - b;
    return g * select(a == b && gap != gap, select(a < V(0), V(0), V(0.5)), logistic(gap));
  }
};

// Selection

struct Maximum : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V a, V b) { return larger(a, b); }
  static constexpr GradientRules gradients = {{MapOp::larger_grad, {grad, first, second}},
                                              {MapOp::larger_grad, {grad, second, first}}};
};

struct Minimum : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V a, V b) { return smaller(a, b); }
  static constexpr GradientRules gradients = {{MapOp::larger_grad, {grad, second, first}},
                                              {MapOp::larger_grad, {grad, first, second}}};
};

/// A tie shares the gradient.
struct LargerGrad : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V g, V a, V b) { return select(a == b, g * V(0.5), select(a < b, V(0), g)); }
};

struct ClampMin : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V x, V low) { return larger(x, low); }
  static constexpr GradientRules gradients = {{MapOp::keep_if_le, {grad, second, first}},
                                              {MapOp::keep_if_lt, {grad, first, second}}};
};

struct ClampMax : MapFunctor<2, Domain::any> {
  SHEAF_VALUE(V x, V high) { return smaller(x, high); }
  static constexpr GradientRules gradients = {{MapOp::keep_if_le, {grad, first, second}},
                                              {MapOp::keep_if_lt, {grad, second, first}}};
};

struct KeepIfLe : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V g, V a, V b) { return select(a <= b, g, V(0)); }
};

struct KeepIfLt : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V g, V a, V b) { return select(a < b, g, V(0)); }
};

struct Clamp : MapFunctor<3, Domain::any> {
  SHEAF_VALUE(V x, V low, V high) { return smaller(larger(x, low), high); }
  static constexpr GradientRules gradients = {{MapOp::clamp_grad, {grad, first, second, third}},
                                              {MapOp::clamp_low_grad, {grad, first, second, third}},
                                              {MapOp::clamp_high_grad, {grad, first, second, third}}};
  SHEAF_FORMULA(by_first)(V g, V x, V low, V high) { return select(x >= low && x <= high, g, V(0)); }
  SHEAF_FORMULA(by_second)(V g, V x, V low, V high) { return select(x < low && low < high, g, V(0)); }
  SHEAF_FORMULA(by_third)(V g, V x, V low, V high) { return select(x > high || high < low, g, V(0)); }
};

struct Where : MapFunctor<3, Domain::any> {
  SHEAF_VALUE(V condition, V a, V b) { return select(condition != V(0), a, b); }
  static constexpr GradientRules gradients = {
      {}, {MapOp::where, {first, grad, zero}}, {MapOp::where, {first, zero, grad}}};
};

struct NanToNum : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V x, V nan, V limit) { return select(x != x, nan, Clamp::value(x, -limit, limit)); }
  SHEAF_GRADIENT(nan_to_num_grad, first)(V g, V x) { return select(abs(x) < V(INFINITY), g, V(0)); }
};

// Tests

struct Eq : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a == b); }
};

struct Ne : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a != b); }
};

struct Lt : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a < b); }
};

struct Le : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a <= b); }
};

struct Gt : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a > b); }
};

struct Ge : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a >= b); }
};

struct LogicalAnd : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a != V(0) && b != V(0)); }
};

struct LogicalOr : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return indicator<V>(a != V(0) || b != V(0)); }
};

struct LogicalXor : MapFunctor<2, Domain::test> {
  SHEAF_VALUE(V a, V b) { return Ne::value(Ne::value(a, V(0)), Ne::value(b, V(0))); }
};

struct LogicalNot : MapFunctor<1, Domain::test> {
  SHEAF_VALUE(V x) { return indicator<V>(x == V(0)); }
};

struct IsNan : MapFunctor<1, Domain::test> {
  SHEAF_VALUE(V x) { return indicator<V>(x != x); }
};

struct IsFinite : MapFunctor<1, Domain::test> {
  SHEAF_VALUE(V x) { return indicator<V>(x * V(0) == V(0)); }
};

struct IsInf : MapFunctor<1, Domain::test> {
  SHEAF_VALUE(V x) { return indicator<V>(x == x && x * V(0) != V(0)); }
};

/// The gradient of a standard deviation, from an element's own deviation.
struct DeviationGrad : MapFunctor<4, Domain::real> {
  SHEAF_VALUE(V g, V own, V standard, V divisor) { return times(g / divisor, settled(own, own / standard)); }
};

// Losses

/// The Huber loss of an error, times a factor.
struct Huber : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V error, V threshold, V factor) {
    const V clipped = lesser_of(threshold, greater_of(-threshold, error));
    return clipped * factor * (error - V(0.5) * clipped);
  }
  SHEAF_GRADIENT(huber_grad, first, second, third)(V g, V error, V threshold, V factor) {
    return g * (lesser_of(threshold, greater_of(-threshold, error)) * factor);
  }
};

/// The same in one pass, where no gradient needs the error.
struct HuberBetween : MapFunctor<4, Domain::real> {
  SHEAF_VALUE(V input, V target, V threshold, V factor) { return Huber::value(input - target, threshold, factor); }
};

struct BinaryCrossEntropy : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V logit, V label) { return softplus(-abs(logit)) + times(logit, indicator<V>(logit > V(0)) - label); }
  static constexpr GradientRules gradients = {{MapOp::logit_grad, {grad, first, second}},
                                              {MapOp::label_grad, {grad, first}}};
  SHEAF_FORMULA(by_first)(V g, V logit, V label) {
    // From the smaller chance, so that a confident and right answer keeps its small gradient.
    const V other = logistic(-abs(logit));
    return g * select(logit > V(0), (V(1) - label) - other, other - label);
  }
  SHEAF_FORMULA(by_second)(V g, V logit) { return -g * logit; }
};

// Distributions

/// The bounds get no gradient.
struct Squash : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V x, V low, V high) {
    return Clamp::value(V(0.5) * (low + high) + V(0.5) * (high - low) * tanh(x), low, high);
  }
  SHEAF_GRADIENT(squash_grad, first, second, third)(V g, V x, V low, V high) {
    return Tanh::by_first(g * (V(0.5) * (high - low)), tanh(x));
  }
};

/// In a race of exponential clocks, the first to ring are a sample without replacement. They have the largest keys.
struct RaceKey : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V weight, V uniform) { return select(weight > V(0), weight / -log1p(-uniform), V(-1)); }
};

/// `x - peak`, where `peak` is the largest of a row. A row that is all masked stays so, and infinite logits tie.
struct BelowPeak : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V x, V peak) { return select(x == peak, select(x == V(-INFINITY), x, V(0)), x - peak); }
};

/// `log(a / b)`, even where the ratio leaves the type's range. A difference of logarithms would cancel near 1.
struct LogRatio : MapFunctor<2, Domain::real> {
  SHEAF_VALUE(V a, V b) {
    const V ratio = a / b;
    const auto is_usual = ratio > V(1e-30) && ratio < V(1e30);
    if (in_all_lanes(is_usual)) return log(ratio);
    return select(is_usual, log(ratio), log(a) - log(b));
  }
  static constexpr GradientRules gradients = {{MapOp::numerator_grad, {grad, first}},
                                              {MapOp::log_ratio_grad, {grad, second}}};
  SHEAF_FORMULA(by_second)(V g, V b) { return -g / b; }
};

/// Divides before it squares, so a tiny scale does not underflow. The constant is log(2 pi) / 2.
struct NormalLogProb : MapFunctor<3, Domain::real> {
  SHEAF_VALUE(V x, V loc, V scale) {
    const V z = (x - loc) / scale;
    return V(-0.5) * z * z - log(scale) - V(0.91893853320467274);
  }
  static constexpr GradientRules gradients = {{MapOp::normal_loc_grad, {grad, second, first, third}},
                                              {MapOp::normal_loc_grad, {grad, first, second, third}},
                                              {MapOp::normal_scale_grad, {grad, first, second, third}}};
  SHEAF_FORMULA(by_second)(V g, V x, V loc, V scale) { return g * ((x - loc) / scale) / scale; }
  SHEAF_FORMULA(by_third)(V g, V x, V loc, V scale) {
    const V z = (x - loc) / scale;
    return g * (z * z - V(1)) / scale;
  }
};

/// Applies a functor to as many of `in` as it takes.
template <class Functor, class V>
SHEAF_INLINE V evaluate(const V* in) {
  if constexpr (Functor::inputs == 1)
    return Functor::value(in[0]);
  else if constexpr (Functor::inputs == 2)
    return Functor::value(in[0], in[1]);
  else if constexpr (Functor::inputs == 3)
    return Functor::value(in[0], in[1], in[2]);
  else
    return Functor::value(in[0], in[1], in[2], in[3]);
}

}  // namespace sheaf::detail::SHEAF_TARGET

#undef SHEAF_FORMULA
#undef SHEAF_VALUE
#undef SHEAF_GRADIENT
#undef SHEAF_GRADIENT_OP

#endif  // SHEAF_TARGET
