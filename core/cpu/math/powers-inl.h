// Powers and remainders, which need more digits on the way than their type has.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// A number as a sum, whose second part is what rounding the first lost.
template <class T>
struct Wide {
  /// `large` is 0, or no smaller than `small`.
  static SHEAF_INLINE Wide sum(Pack<T> large, Pack<T> small) {
    return {large + small, (large - (large + small)) + small};
  }
  static SHEAF_INLINE Wide product(Pack<T> a, Pack<T> b) {
    // Written as an fma, so that the compiler cannot fold it into a later sum.
    const Pack<T> rounded = fma(a, b, Pack<T>(0));
    return {rounded, fma(a, b, -rounded)};
  }

  Pack<T> high, low;
};

constexpr double later_atanh_term(int k) { return atanh_term(k + 1); }

/// k log(2) + 2 s + 2 s^3 / 3 + ..., as in `small_log1p`, with the first three terms kept whole.
template <class T>
SHEAF_INLINE Wide<T> wide_log(Pack<T> x) {
  using F = Format<T>;
  using V = Pack<T>;
  V k;
  const V f = reduce_log(x, k);
  const auto divisor = Wide<T>::sum(V(2), f);
  const V inverse = V(1) / divisor.high, s = fma(f, inverse, V(0));
  const V s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) * inverse;
  const auto square = Wide<T>::product(s, s), cube = Wide<T>::product(square.high, s);
  const auto third = Wide<T>::product(cube.high, V(2.0 / 3));
  const V z = square.high, two_thirds_low(F::is_single ? -1.9868214925130208e-8 : 3.700743415417188e-17);
  const V later = fma(z, series<later_atanh_term, (F::is_single ? 4 : 10)>(z, z * z), two_thirds_low);
  const V rest = fma(cube.high, later, fma(fma(square.low, s, cube.low), V(2.0 / 3), third.low)) +
                 fma(s_low + s_low, V(1) + z, k * V(F::ln2_low));
  const auto first = Wide<T>::sum(k * V(F::ln2_high), s + s), second = Wide<T>::sum(first.high, third.high);
  return Wide<T>::sum(second.high, first.low + second.low + rest);
}

/// For a normal result. It is under half an ulp off before the last rounding, so exact powers come out exact.
template <class T>
SHEAF_INLINE Pack<T> wide_exp(Wide<T> x) {
  using F = Format<T>;
  using V = Pack<T>;
  const V n = rounded_product(x.high, 1.4426950408889634);
  const V front = fma(n, V(-F::ln2_high), x.high), back = fma(n, V(-F::ln2_low), x.low), r = front + back, z = r * r;
  const auto start = Wide<T>::sum(V(1), r);
  const V rest =
      fma(z, series<exp_term, (F::is_single ? 6 : 12)>(r, z), fma((front - r) + back, start.high, start.low));
  return (start.high + rest) * power_of_two(n);
}

template <class T>
SHEAF_INLINE Pack<T> pow(Pack<T> x, Pack<T> y) {
  using V = Pack<T>;
  const V size = abs(x), steps = abs(y), least(std::numeric_limits<T>::min());
  const Mask<T> is_whole = round(y) == y;

  // Small whole powers are the usual ones, and are a few multiplications.
  const V square = x * x;
  V product = select(steps < V(3), select(steps < V(2), select(steps < V(1), V(1), x), square),
                     square * select(steps < V(4), x, square));
  const Mask<T> is_product =
      is_whole && steps <= V(4) && (y >= V(0) || (abs(product) >= least && abs(product) < V(INFINITY)));
  if (!in_all_lanes(y >= V(0))) product = select(y < V(0), V(1) / product, product);
  if (in_all_lanes(is_product)) return product;

  const Wide<T> logarithm = wide_log(size), exponent = Wide<T>::product(logarithm.high, y);
  const Mask<T> vanishes = size == V(0) && y > V(0);
  const V power = select(vanishes, V(0), wide_exp<T>({exponent.high, fma(logarithm.low, y, exponent.low)}));
  const Mask<T> is_odd = is_whole && round(y * V(0.5)) != y * V(0.5);
  const V with_sign = select(x < V(0) && !is_whole, V(NAN), select(is_odd, copysign(power, x), power));
  const Mask<T> is_normal = size >= least && size < V(INFINITY) && abs(exponent.high) < V(0.69 * (Format<T>::bias - 2));
  return or_by_lane(
      is_product || vanishes || is_normal, select(is_product, product, with_sign),
      [](T a, T b) { return std::pow(a, b); }, x, y);
}

/// Exact, with the sign of `x`.
template <class T>
SHEAF_INLINE Pack<T> fmod(Pack<T> x, Pack<T> y) {
  using V = Pack<T>;
  const V unit = abs(y), quotient = floor(abs(x) / unit), rest = fma(-quotient, unit, abs(x));
  // The quotient may have been rounded up to a whole number.
  return or_by_lane(
      quotient < V(Format<T>::integer_spacing) && unit < V(INFINITY),
      copysign(select(rest < V(0), rest + unit, rest), x), [](T a, T b) { return std::fmod(a, b); }, x, y);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
