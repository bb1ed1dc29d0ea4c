// Trigonometry.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

constexpr double sin_term(int k) { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k + 1); }
constexpr double cos_term(int k) { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k); }

/// The sine and cosine of `angle + quarters * pi / 2`, for an angle within pi / 4 and whole, small `quarters`.
template <class T>
SHEAF_INLINE void sin_cos_past(Pack<T> quarters, Pack<T> angle, Pack<T>& sine, Pack<T>& cosine) {
  using V = Pack<T>;
  constexpr int terms = Format<T>::is_single ? 5 : 9, top = 8 * sizeof(T) - 1;
  // `randn` comes through here, so another order of the terms would change the last bits of what a seed draws.
  const V z = angle * angle, s = angle * series<sin_term, terms>(z, z * z), c = series<cos_term, terms>(z, z * z);
  // The count's lowest bit swaps the two, and the next gives their sign.
  const auto count = (quarters + V(1.5 * Format<T>::integer_spacing)).bits();
  const Mask<T> is_even = copysign(V(1), V::from_bits(hn::ShiftLeft<top>(count))) > V(0);
  const auto sign = hn::ShiftLeft<top>(hn::ShiftRight<1>(count));
  sine = V::from_bits(hn::Xor(select(is_even, s, c).bits(), sign));
  cosine = V::from_bits(hn::Xor(select(is_even, c, -s).bits(), sign));
}

template <class T>
SHEAF_INLINE void sin_cos_turns(Pack<T> turns, Pack<T>& sine, Pack<T>& cosine) {
  const Pack<T> quarters = rounded_product(turns, 4);
  sin_cos_past(quarters, fma(quarters, Pack<T>(-0.25), turns) * Pack<T>(6.283185307179586), sine, cosine);
}

/// Returns the lanes in which `x` is small enough for this, which is where pi / 2 in three parts has enough digits.
template <class T>
SHEAF_INLINE Mask<T> sin_cos(Pack<T> x, Pack<T>& sine, Pack<T>& cosine) {
  using V = Pack<T>;
  constexpr bool is_single = Format<T>::is_single;
  const V quarters = rounded_product(x, 0.63661977236758134);
  V angle = fma(quarters, V(-1.5707963267948966), x);
  angle = fma(quarters, V(is_single ? 4.3711388286737929e-8 : -6.123233995736766e-17), angle);
  angle = fma(quarters, V(is_single ? 1.7151245100058819e-15 : 1.4973849048591698e-33), angle);
  sin_cos_past(quarters, angle, sine, cosine);
  return abs(x) < V(is_single ? 1e5 : 1e9);
}

#define SHEAF_OF_ANGLE(name, formula)                                    \
  template <class T>                                                     \
  SHEAF_INLINE Pack<T> name(Pack<T> x) {                                 \
    Pack<T> sine, cosine;                                                \
    const Mask<T> is_valid = sin_cos(x, sine, cosine);                   \
    return or_by_lane(                                                   \
        is_valid, formula, [](T plain) { return std::name(plain); }, x); \
  }
// A zero keeps its sign.
SHEAF_OF_ANGLE(sin, select(x == Pack<T>(0), x, sine))
SHEAF_OF_ANGLE(cos, cosine)
SHEAF_OF_ANGLE(tan, select(x == Pack<T>(0), x, sine / cosine))
#undef SHEAF_OF_ANGLE

/// (atan(t) / t - 1) / t^2, in t^2 from 0 to 1.
inline constexpr double atan_single[] = {-0.33333152,   0.199937552,  -0.142109077,  0.106654129,
                                         -0.0755093804, 0.0431966755, -0.0163585409, 0.00291833795};
inline constexpr double atan_double[] = {
    -0.3333333333333185,   0.1999999999975403,     -0.14285714271286207,   0.11111110677510705,   -0.09090901216280066,
    0.07692212735173767,   -0.06665858964265352,   0.058773004853458356,   -0.052392046827656254, 0.04673866068914283,
    -0.04092449305745879,  0.03406452332749091,    -0.025822404237281067,  0.01697357163337248,   -0.009181171313171699,
    0.0038541164329081974, -0.0011633758707847914, 0.00022286329528087677, -2.02418006030324e-05};

template <class T>
SHEAF_INLINE Pack<T> atan2(Pack<T> y, Pack<T> x) {
  using V = Pack<T>;
  const V rise = abs(y), run = abs(x);
  const Mask<T> is_steep = rise > run;
  const V t = select(is_steep, run, rise) / select(is_steep, rise, run), z = t * t;
  V angle = fma(t * z, fitted<atan_single, atan_double>(z), t);
  // The diagonals are exact. They include the origin and two infinities, which have no quotient.
  if (!in_all_lanes(rise != run)) angle = select(rise == run, select(run == V(0), run, V(0.78539816339744831)), angle);
  angle = select(is_steep, V(1.5707963267948966) - angle, angle);
  return copysign(select(copysign(V(1), x) < V(0), V(3.1415926535897932) - angle, angle), y);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
