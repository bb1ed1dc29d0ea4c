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

// These start at infinity, not at the lowest finite number, so that the maximum of a fully masked row stays -inf.
struct MaxFold : SumFold {
  template <class T>
  static SHEAF_INLINE T identity() {
    if constexpr (std::integral<T>)
      return INT64_MIN;
    else
      return -static_cast<T>(INFINITY);
  }
  template <class V>
  static SHEAF_INLINE V combine(V a, V b) {
    return larger(a, b);
  }
  /// For argmax: whether `a` is strictly ahead of `b`. Of two that tie, the earlier wins.
  template <class T>
  static SHEAF_INLINE bool beats(T a, T b) {
    return a > b || (a != a && b == b);
  }
};

struct MinFold : SumFold {
  template <class T>
  static SHEAF_INLINE T identity() {
    if constexpr (std::integral<T>)
      return INT64_MAX;
    else
      return static_cast<T>(INFINITY);
  }
  template <class V>
  static SHEAF_INLINE V combine(V a, V b) {
    return smaller(a, b);
  }
  template <class T>
  static SHEAF_INLINE bool beats(T a, T b) {
    return a < b || (a != a && b == b);
  }
};

}  // namespace sheaf::detail::SHEAF_TARGET
