// What the real functions are made of.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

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

template <const auto& Terms>
constexpr double term_of(int k) {
  return k < std::ssize(Terms) ? Terms[k] : 0;
}

/// The polynomial with the coefficients for this type. Each table is a weighted minimax fit, within a quarter of an
/// ulp.
template <const auto& Single, const auto& Double, class T>
SHEAF_INLINE Pack<T> fitted(Pack<T> x) {
  if constexpr (Format<T>::is_single)
    return series<term_of<Single>, std::ssize(Single)>(x, x * x);
  else
    return series<term_of<Double>, std::ssize(Double)>(x, x * x);
}

// The minimum and maximum of x86 treat NaN as these two must.
inline constexpr bool is_x86_vector = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class T>
SHEAF_INLINE Pack<T> greater_of(Pack<T> a, Pack<T> b) {
  if constexpr (is_x86_vector) return hn::Max(a.raw, b.raw);
  return select(a > b, a, b);
}

template <class T>
SHEAF_INLINE Pack<T> lesser_of(Pack<T> a, Pack<T> b) {
  if constexpr (is_x86_vector) return hn::Min(a.raw, b.raw);
  return select(a < b, a, b);
}

/// These two keep NaN.
template <class T>
SHEAF_INLINE Pack<T> at_least(Pack<T> x, double low) {
  return greater_of(Pack<T>(low), x);
}

template <class T>
SHEAF_INLINE Pack<T> at_most(Pack<T> x, double high) {
  return lesser_of(Pack<T>(high), x);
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

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
