// Exponentials and logarithms. Each is one range reduction and a truncated Taylor series.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

// The k-th coefficient of each series.
constexpr double exp_term(int k) { return inverse_factorial(k + 2); }
constexpr double atanh_term(int k) { return 2.0 / (2 * k + 3); }

/// Finds the whole `n` and returns the small `p` for which exp(x) = 2^n (1 + p).
template <class T>
SHEAF_INLINE Pack<T> reduce_exp(Pack<T> x, Pack<T>& n) {
  using F = Format<T>;
  n = rounded_product(x, 1.4426950408889634);
  const Pack<T> r = fma(n, Pack<T>(-F::ln2_low), fma(n, Pack<T>(-F::ln2_high), x)), r_squared = r * r;
  return fma(series<exp_term, (F::is_single ? 6 : 12)>(r, r_squared), r_squared, r);
}

/// expm1 for `x` within ±40.
template <class T>
SHEAF_INLINE Pack<T> moderate_expm1(Pack<T> x) {
  Pack<T> n;
  const Pack<T> p = reduce_exp(x, n), scale = power_of_two(n);
  return fma(scale, p, scale - Pack<T>(1));
}

/// log(1 + f) = 2 atanh(f / (2 + f)), arranged so that `f` itself is the leading term.
template <int Terms, class T>
SHEAF_INLINE Pack<T> small_log1p(Pack<T> f) {
  // The addend is far below rounding, and keeps the powers of z out of the subnormal numbers, which are slow.
  const Pack<T> s = f / (Pack<T>(2) + f), z = fma(s, s, Pack<T>(Format<T>::is_single ? 0x1p-40 : 0x1p-100));
  return fma(s, fma(series<atanh_term, Terms>(z, z * z), z, -f), f);
}

template <class T>
SHEAF_INLINE Pack<T> exp(Pack<T> x) {
  using F = Format<T>;
  Pack<T> n;
  if (in_all_lanes(abs(x) < Pack<T>(0.69 * (F::bias - 2)))) {
    const Pack<T> p = reduce_exp(x, n);
    return (p + Pack<T>(1)) * power_of_two(n);
  }
  // Masks are common, and some processors are slow to underflow.
  const Mask<T> vanishes = x < Pack<T>(F::exp_low);
  const Pack<T> p = reduce_exp(select(vanishes, Pack<T>(0), at_most(x, F::exp_high)), n);
  // Scaling in two steps reaches both the subnormal numbers and infinity.
  const Pack<T> half = rounded_product(n, 0.5);
  return select(vanishes, Pack<T>(0), (p + Pack<T>(1)) * power_of_two(half) * power_of_two(n - half));
}

template <class T>
SHEAF_INLINE Pack<T> expm1(Pack<T> x) {
  const Pack<T> moderate = select(x == Pack<T>(0), x, moderate_expm1(at_least(x, -40)));
  return in_all_lanes(x <= Pack<T>(40)) ? moderate : select(x > Pack<T>(40), exp(x), moderate);
}

template <class T>
SHEAF_INLINE Pack<T> tanh(Pack<T> x) {
  const Pack<T> two(2), e = moderate_expm1(at_most(abs(x + x), 40));
  // Near 1, e / (e + 2) would round up and down by turns. Past a half, 1 - 2 / (e + 2) takes over, which only rises.
  const Pack<T> ratio = at_most(e, 2) / (e + two);
  return hn::CopySign((ratio - Pack<T>(hn::IfThenElseZero((e > two).raw, Pack<T>(1).raw))).raw, x.raw);
}

/// Finds the whole `k` and returns the `f` for which x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). `x` is
/// positive and normal.
template <class T>
SHEAF_INLINE Pack<T> reduce_log(Pack<T> x, Pack<T>& k) {
  using F = Format<T>;
  using V = Pack<T>;
  const auto root_half = V(0.70710678118654752).bits(), shifted = hn::Add(x.bits(), hn::Sub(V(1).bits(), root_half));
  k = V::from_bits(hn::Or(hn::ShiftRight<F::fraction_bits>(shifted), V(F::integer_spacing).bits())) -
      V(F::integer_spacing + F::bias);
  return V::from_bits(hn::Add(hn::AndNot(V(-INFINITY).bits(), shifted), root_half)) - V(1);
}

/// The logarithm to `Base`, or with 0 the natural one. Whole powers of the base come out exact.
template <int Base = 0, class T>
SHEAF_INLINE Pack<T> log(Pack<T> x) {
  using F = Format<T>;
  using V = Pack<T>;
  const auto from_parts = [](V k, V f) __attribute__((always_inline)) {
    const V rest = small_log1p<(F::is_single ? 4 : 9)>(f);
    if constexpr (Base == 2) return fma(rest, V(1.4426950408889634), k);
    // The first part of log10(2) is short, as that of log(2) is.
    if constexpr (Base == 10)
      return fma(k, V(0x1.344p-2), fma(rest, V(0.43429448190325183), k * V(4.6050389811952137e-6)));
    return fma(k, V(F::ln2_high), fma(k, V(F::ln2_low), rest));
  };
  V k;
  const Mask<T> is_subnormal = x < V(std::numeric_limits<T>::min()), is_finite = x < V(INFINITY);
  if (in_all_lanes(is_finite && !is_subnormal)) {
    const V f = reduce_log(x, k);
    return from_parts(k, f);
  }
  const V f = reduce_log(select(is_subnormal, x * V(0x1p54), x), k);
  const V special = select(x == V(0), V(-INFINITY), select(x < V(0), V(NAN), x));
  return select(x > V(0) && is_finite, from_parts(k - select(is_subnormal, V(54), V(0)), f), special);
}

template <class T>
SHEAF_INLINE Pack<T> log2(Pack<T> x) {
  return log<2>(x);
}

template <class T>
SHEAF_INLINE Pack<T> log10(Pack<T> x) {
  return log<10>(x);
}

template <class T>
SHEAF_INLINE Pack<T> log1p(Pack<T> x) {
  using V = Pack<T>;
  const V sum = V(1) + x;
  // Puts back what rounding the sum lost.
  const V correction = select(sum > V(0) && sum < V(INFINITY), (x - (sum - V(1))) / sum, V(0));
  return select(sum == V(1), x, log(sum) + correction);
}

template <class T>
SHEAF_INLINE Pack<T> exp_of_nonpositive(Pack<T> x) {
  Pack<T> n;
  const Pack<T> p = reduce_exp(at_least(x, Format<T>::exp_low), n);
  return fma(p, Pack<T>(0x1p-64), Pack<T>(0x1p-64)) * power_of_two<64>(n);
}

/// max(x, 0) + log1p(exp(-|x|)). The exponential is at most 1, so the logarithm needs no range reduction.
template <class T>
SHEAF_INLINE Pack<T> softplus(Pack<T> x) {
  const Pack<T> e = exp_of_nonpositive(-abs(x));
  return Pack<T>(hn::ZeroIfNegative(x.raw)) + small_log1p<(Format<T>::is_single ? 6 : 15)>(e);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
