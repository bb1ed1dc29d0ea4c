// The functors' vocabulary (see core/kernels/portable.h) for SIMD vectors. Include once per Highway target, between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE.
//
// exp, expm1, log, log1p, tanh and softplus are our own, since Highway's give wrong answers outside a narrow domain.
// Each is one range reduction and a truncated Taylor series, and stays within 4 ulp everywhere.

#undef SHEAF_TARGET
#define SHEAF_TARGET cpu::HWY_NAMESPACE

namespace sheaf::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// AVX2 and later can skip lanes without touching their memory. AddressSanitizer does not check such moves.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_IS_ASAN
inline constexpr bool has_masked_moves = true;
#else
inline constexpr bool has_masked_moves = false;
#endif

/// Copies `count` elements, and fills up to `end` with 0.
template <class T>
[[gnu::noinline]] void copy_some(T* to, const T* from, int count, int end) {
  for (int i = 0; i < end; ++i) to[i] = i < count ? from[i] : T(0);
}

template <class T>
struct Mask {
  SHEAF_INLINE Mask operator&&(Mask other) const { return {hn::And(raw, other.raw)}; }
  SHEAF_INLINE Mask operator||(Mask other) const { return {hn::Or(raw, other.raw)}; }
  SHEAF_INLINE Mask operator!() const { return {hn::Not(raw)}; }

  hn::Mask<hn::ScalableTag<T>> raw;
};

/// A vector of floats or doubles that reads like a number.
template <class T>
struct Pack {
  using Tag = hn::ScalableTag<T>;
  using Bits = hn::Vec<hn::RebindToUnsigned<Tag>>;
  static constexpr int lanes = static_cast<int>(hn::MaxLanes(Tag()));

  Pack() = default;
  SHEAF_INLINE explicit Pack(double value) : raw(hn::Set(Tag(), static_cast<T>(value))) {}
  SHEAF_INLINE Pack(hn::Vec<Tag> vector) : raw(vector) {}

  static SHEAF_INLINE Pack load(const T* from) { return hn::LoadU(Tag(), from); }
  SHEAF_INLINE void store(T* to) const { hn::StoreU(raw, Tag(), to); }
  /// These two touch only the first `count` elements. The other lanes load as 0.
  static SHEAF_INLINE Pack load(const T* from, int count) {
    if (count == lanes) return load(from);
    if constexpr (has_masked_moves)
      return hn::MaskedLoad(hn::FirstN(Tag(), static_cast<std::size_t>(count)), Tag(), from);
    T all[lanes];
    copy_some(all, from, count, lanes);
    return load(all);
  }
  SHEAF_INLINE void store(T* to, int count) const {
    if (count == lanes) return store(to);
    if constexpr (has_masked_moves)
      return hn::BlendedStore(raw, hn::FirstN(Tag(), static_cast<std::size_t>(count)), Tag(), to);
    T all[lanes];
    store(all);
    copy_some(to, all, count, count);
  }
  static SHEAF_INLINE Pack from_bits(Bits bits) { return hn::BitCast(Tag(), bits); }
  SHEAF_INLINE Bits bits() const { return hn::BitCast(hn::RebindToUnsigned<Tag>(), raw); }

  SHEAF_INLINE Pack operator-() const { return hn::Neg(raw); }
  SHEAF_INLINE Pack operator+(Pack other) const { return hn::Add(raw, other.raw); }
  SHEAF_INLINE Pack operator-(Pack other) const { return hn::Sub(raw, other.raw); }
  SHEAF_INLINE Pack operator*(Pack other) const { return hn::Mul(raw, other.raw); }
  SHEAF_INLINE Pack operator/(Pack other) const { return hn::Div(raw, other.raw); }
  SHEAF_INLINE Mask<T> operator==(Pack other) const { return {hn::Eq(raw, other.raw)}; }
  // Highway's own is false for NaN.
  SHEAF_INLINE Mask<T> operator!=(Pack other) const { return {hn::Not(hn::Eq(raw, other.raw))}; }
  SHEAF_INLINE Mask<T> operator<(Pack other) const { return {hn::Lt(raw, other.raw)}; }
  SHEAF_INLINE Mask<T> operator<=(Pack other) const { return {hn::Le(raw, other.raw)}; }
  SHEAF_INLINE Mask<T> operator>(Pack other) const { return {hn::Gt(raw, other.raw)}; }
  SHEAF_INLINE Mask<T> operator>=(Pack other) const { return {hn::Ge(raw, other.raw)}; }

  hn::Vec<Tag> raw;
};

// Integers stay plain numbers, which the compiler vectorises where it pays.
using scalar_math::abs, scalar_math::ceil, scalar_math::floor, scalar_math::floor_divide, scalar_math::pow,
    scalar_math::remainder, scalar_math::round, scalar_math::select;

/// The `V` for a compute type, with its lanes and its way to and from memory.
template <class T>
using Vector =
    std::conditional_t<std::floating_point<T>, Pack<std::conditional_t<std::floating_point<T>, T, float>>, T>;

template <class T>
inline constexpr int lanes_of = sizeof(Vector<T>) / sizeof(T);

template <class T>
SHEAF_INLINE Vector<T> load(const T* from) {
  if constexpr (std::floating_point<T>)
    return Pack<T>::load(from);
  else
    return *from;
}

template <class T>
SHEAF_INLINE void store(Vector<T> value, T* to) {
  if constexpr (std::floating_point<T>)
    value.store(to);
  else
    *to = value;
}

template <class T>
SHEAF_INLINE Pack<T> select(Mask<T> condition, Pack<T> a, Pack<T> b) {
  return hn::IfThenElse(condition.raw, a.raw, b.raw);
}

template <class T>
SHEAF_INLINE bool in_all_lanes(Mask<T> condition) {
  return HWY_LIKELY(hn::AllTrue(hn::ScalableTag<T>(), condition.raw));
}

template <class T>
SHEAF_INLINE Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

#define SHEAF_FROM_HIGHWAY(name, Name)   \
  template <class T>                     \
  SHEAF_INLINE Pack<T> name(Pack<T> x) { \
    return hn::Name(x.raw);              \
  }
SHEAF_FROM_HIGHWAY(abs, Abs)
SHEAF_FROM_HIGHWAY(sqrt, Sqrt)
SHEAF_FROM_HIGHWAY(floor, Floor)
SHEAF_FROM_HIGHWAY(ceil, Ceil)
#undef SHEAF_FROM_HIGHWAY

template <class T, class Function, class... Rest>
SHEAF_INLINE Pack<T> each_lane(Function function, Pack<T> x, Rest... rest) {
  T lanes[1 + sizeof...(rest)][Pack<T>::lanes];
  int next = 0;
  for (const Pack<T>& argument : {x, rest...}) argument.store(lanes[next++]);
  for (int i = 0; i < Pack<T>::lanes; ++i) lanes[0][i] = function(lanes[0][i], (void(rest), lanes[1][i])...);
  return Pack<T>::load(lanes[0]);
}

// The rarer functions, of one argument or two, go to the C library lane by lane.
#define SHEAF_BY_LANE(name)                                                                  \
  template <class T, class... Rest>                                                          \
  SHEAF_INLINE Pack<T> name(Pack<T> x, Rest... rest) {                                       \
    return each_lane([](auto... plain) { return scalar_math::name(plain...); }, x, rest...); \
  }
SHEAF_BY_LANE(sin)
SHEAF_BY_LANE(cos)
SHEAF_BY_LANE(log2)
SHEAF_BY_LANE(log10)
SHEAF_BY_LANE(erf)
SHEAF_BY_LANE(erfc)
SHEAF_BY_LANE(atan2)
SHEAF_BY_LANE(pow)
SHEAF_BY_LANE(remainder)
SHEAF_BY_LANE(floor_divide)
#undef SHEAF_BY_LANE

template <class T>
SHEAF_INLINE Pack<T> round(Pack<T> x) {
  // Highway's version for one lane adds 0.5, which is wrong just under a half.
  if constexpr (Pack<T>::lanes == 1)
    return each_lane([](T a) { return round(a); }, x);
  else
    return hn::Round(x.raw);
}

// Building blocks of the fast functions

template <class T>
struct Format {
  static constexpr bool is_single = sizeof(T) == 4;
  static constexpr int fraction_bits = is_single ? 23 : 52;
  static constexpr int bias = is_single ? 127 : 1023;
  /// From here on, numbers are one apart: adding this rounds to an integer, and leaves that in the low bits.
  static constexpr double integer_spacing = is_single ? 0x1p23 : 0x1p52;
  /// log(2) in two parts. The first is short, so that its product with an exponent is exact.
  static constexpr double ln2_high = is_single ? 0x1.63p-1 : 0x1.62e42fep-1;
  static constexpr double ln2_low = is_single ? -2.1219444005469057e-4 : 1.8206359985041462e-9;
  /// Past these, exp is 0 or infinite.
  static constexpr double exp_low = is_single ? -104 : -746, exp_high = is_single ? 89 : 710;
};

constexpr double inverse_factorial(int n) { return n <= 1 ? 1 : inverse_factorial(n - 1) / n; }

// The k-th coefficient of each series.
constexpr double exp_term(int k) { return inverse_factorial(k + 2); }
constexpr double atanh_term(int k) { return 2.0 / (2 * k + 3); }
constexpr double sin_term(int k) { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k + 1); }
constexpr double cos_term(int k) { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k); }

/// The sum of `Term(k) x^k` for k from `First` up to `Count`, in pairs, which halves the chain of dependent steps.
template <double (*Term)(int), int Count, int First = 0, class T>
SHEAF_INLINE Pack<T> series(Pack<T> x, Pack<T> x_squared) {
  constexpr double even = Term(First), odd = Term(First + 1);
  if constexpr (First + 1 == Count)
    return Pack<T>(even);
  else if constexpr (First + 2 == Count)
    return fma(x, Pack<T>(odd), Pack<T>(even));
  else
    return fma(series<Term, Count, First + 2>(x, x_squared), x_squared, fma(x, Pack<T>(odd), Pack<T>(even)));
}

// These two keep NaN. So do the minimum and maximum of x86, when it is their second argument.
inline constexpr bool is_x86_vector = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class T>
SHEAF_INLINE Pack<T> at_least(Pack<T> x, double low) {
  if constexpr (is_x86_vector) return hn::Max(Pack<T>(low).raw, x.raw);
  return select(x < Pack<T>(low), Pack<T>(low), x);
}

template <class T>
SHEAF_INLINE Pack<T> at_most(Pack<T> x, double high) {
  if constexpr (is_x86_vector) return hn::Min(Pack<T>(high).raw, x.raw);
  return select(x > Pack<T>(high), Pack<T>(high), x);
}

/// `x * factor`, rounded to an integer. For small results.
template <class T>
SHEAF_INLINE Pack<T> rounded_product(Pack<T> x, double factor) {
  const Pack<T> shift(1.5 * Format<T>::integer_spacing);
  return fma(x, Pack<T>(factor), shift) - shift;
}

/// 2^(n + Offset), for a whole `n` and a normal result.
template <int Offset = 0, class T>
SHEAF_INLINE Pack<T> power_of_two(Pack<T> n) {
  const Pack<T> biased = n + Pack<T>(Format<T>::integer_spacing + Format<T>::bias + Offset);
  return Pack<T>::from_bits(hn::ShiftLeft<Format<T>::fraction_bits>(biased.bits()));
}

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

// The fast functions

template <class T>
SHEAF_INLINE Pack<T> exp(Pack<T> x) {
  Pack<T> n;
  const Pack<T> p = reduce_exp(at_most(at_least(x, Format<T>::exp_low), Format<T>::exp_high), n);
  // Scaling in two steps reaches both the subnormal numbers and infinity.
  const Pack<T> half = rounded_product(n, 0.5);
  return (p + Pack<T>(1)) * power_of_two(half) * power_of_two(n - half);
}

template <class T>
SHEAF_INLINE Pack<T> expm1(Pack<T> x) {
  return select(x > Pack<T>(40), exp(x), select(x == Pack<T>(0), x, moderate_expm1(at_least(x, -40))));
}

template <class T>
SHEAF_INLINE Pack<T> tanh(Pack<T> x) {
  const Pack<T> two(2), e = moderate_expm1(at_most(abs(x + x), 40));
  // Near 1, e / (e + 2) would round up and down by turns. Past a half, 1 - 2 / (e + 2) takes over, which only rises.
  const Pack<T> ratio = at_most(e, 2) / (e + two);
  return hn::CopySign((ratio - Pack<T>(hn::IfThenElseZero((e > two).raw, Pack<T>(1).raw))).raw, x.raw);
}

template <class T>
SHEAF_INLINE Pack<T> log(Pack<T> x) {
  using F = Format<T>;
  using V = Pack<T>;
  const Mask<T> is_subnormal = x < V(std::numeric_limits<T>::min());
  // x = 2^k m, with m between sqrt(1/2) and sqrt(2).
  const auto root_half = V(0.70710678118654752).bits();
  const auto shifted = hn::Add(select(is_subnormal, x * V(0x1p54), x).bits(), hn::Sub(V(1).bits(), root_half));
  const V m = V::from_bits(hn::Add(hn::AndNot(V(-INFINITY).bits(), shifted), root_half));
  const V k = V::from_bits(hn::Or(hn::ShiftRight<F::fraction_bits>(shifted), V(F::integer_spacing).bits())) -
              select(is_subnormal, V(F::integer_spacing + F::bias + 54), V(F::integer_spacing + F::bias));
  const V usual = fma(k, V(F::ln2_high), fma(k, V(F::ln2_low), small_log1p<(F::is_single ? 4 : 9)>(m - V(1))));
  const V special = select(x == V(0), V(-INFINITY), select(x < V(0), V(NAN), x));
  return select(x > V(0) && x < V(INFINITY), usual, special);
}

template <class T>
SHEAF_INLINE Pack<T> log1p(Pack<T> x) {
  using V = Pack<T>;
  const V sum = V(1) + x;
  // Puts back what rounding the sum lost.
  const V correction = select(sum > V(0) && sum < V(INFINITY), (x - (sum - V(1))) / sum, V(0));
  return select(sum == V(1), x, log(sum) + correction);
}

/// max(x, 0) + log1p(exp(-|x|)). The exponential is at most 1, so the logarithm needs no range reduction.
template <class T>
SHEAF_INLINE Pack<T> softplus(Pack<T> x) {
  Pack<T> n;
  const Pack<T> p = reduce_exp(at_least(-abs(x), Format<T>::exp_low), n);
  const Pack<T> e = fma(p, Pack<T>(0x1p-64), Pack<T>(0x1p-64)) * power_of_two<64>(n);
  return Pack<T>(hn::ZeroIfNegative(x.raw)) + small_log1p<(Format<T>::is_single ? 6 : 15)>(e);
}

template <class T>
SHEAF_INLINE void sin_cos_turns(Pack<T> turns, Pack<T>& sine, Pack<T>& cosine) {
  using V = Pack<T>;
  constexpr int terms = Format<T>::is_single ? 5 : 9;
  const V quarter = rounded_product(turns, 4), angle = fma(quarter, V(-0.25), turns) * V(6.283185307179586);
  const V z = angle * angle, s = angle * series<sin_term, terms>(z, z * z), c = series<cos_term, terms>(z, z * z);
  const Mask<T> is_odd = quarter == V(1) || quarter == V(3), is_opposite = quarter == V(2) || quarter == V(3);
  const V sign = select(is_opposite, V(-1), V(1));
  sine = sign * select(is_odd, c, s);
  cosine = sign * select(is_odd, -s, c);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
