// The folds behind ReduceOp. Include once per target, after elementwise-inl.h.
//
// A fold is `combine` over `prepare(x)` of every element, in any grouping, starting from `identity`.

namespace sheaf::detail::SHEAF_TARGET {

struct SumFold {
  template <class T>
  static SHEAF_INLINE T identity() {
    return 0;
  }
  template <class V>
  static SHEAF_INLINE V prepare(V x) {
    return x;
  }
  template <class V>
  static SHEAF_INLINE V combine(V a, V b) {
    return a + b;
  }
};

struct SumSquaresFold : SumFold {
  template <class V>
  static SHEAF_INLINE V prepare(V x) {
    return x * x;
  }
};

template <bool IsMax>
struct ExtremeFold : SumFold {
  /// An infinity, not the last finite number, so that the maximum of a fully masked row stays -inf.
  template <class T>
  static SHEAF_INLINE T identity() {
    if constexpr (std::integral<T>)
      return IsMax ? INT64_MIN : INT64_MAX;
    else
      return static_cast<T>(IsMax ? -INFINITY : INFINITY);
  }
  template <class V>
  static SHEAF_INLINE V combine(V a, V b) {
    return IsMax ? larger(a, b) : smaller(a, b);
  }
  /// For argmax and argmin: whether `a` is strictly ahead of `b`. Of two that tie, the earlier wins.
  template <class T>
  static SHEAF_INLINE bool beats(T a, T b) {
    return (IsMax ? a > b : a < b) || (a != a && b == b);
  }
};

using MaxFold = ExtremeFold<true>;
using MinFold = ExtremeFold<false>;

}  // namespace sheaf::detail::SHEAF_TARGET
