// A SIMD vector that reads like a number.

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

// Integers stay plain numbers.
using scalar_math::abs, scalar_math::ceil, scalar_math::floor, scalar_math::floor_divide, scalar_math::greater_of,
    scalar_math::in_all_lanes, scalar_math::lesser_of, scalar_math::pow, scalar_math::remainder, scalar_math::round,
    scalar_math::select;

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

/// Calls a function of one or two plain numbers for each lane.
template <class T, class Function, class... Rest>
[[gnu::noinline]] Pack<T> each_lane(Function function, Pack<T> x, Rest... rest) {
  T lanes[1 + sizeof...(rest)][Pack<T>::lanes];
  int next = 0;
  for (const Pack<T>& argument : {x, rest...}) argument.store(lanes[next++]);
  for (int i = 0; i < Pack<T>::lanes; ++i) lanes[0][i] = function(lanes[0][i], (void(rest), lanes[1][i])...);
  return Pack<T>::load(lanes[0]);
}

template <class T>
SHEAF_INLINE Pack<T> round(Pack<T> x) {
  // Highway's version for one lane adds 0.5, which is wrong just under a half.
  if constexpr (Pack<T>::lanes == 1)
    return each_lane([](T a) { return round(a); }, x);
  else
    return hn::Round(x.raw);
}

template <class T>
SHEAF_INLINE Pack<T> copysign(Pack<T> size, Pack<T> sign) {
  return hn::CopySign(size.raw, sign.raw);
}

/// `fast` where it `is_valid`, and elsewhere what the C library's `function` gives. The formulas that use this need
/// products that are not rounded before they are added, which plain code lacks.
template <class T, class Function, class... Arguments>
SHEAF_INLINE Pack<T> or_by_lane(Mask<T> is_valid, Pack<T> fast, Function function, Arguments... arguments) {
  if constexpr (!HWY_NATIVE_FMA) return each_lane(function, arguments...);
  return in_all_lanes(is_valid) ? fast : select(is_valid, fast, each_lane(function, arguments...));
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
