// NormalParamExtractor's arithmetic. Include once per target, after elementwise-inl.h.

namespace sheaf::detail::SHEAF_TARGET {

/// A ScaleRule's numbers in the compute type, and the two functions that they define.
template <ScaleMapping Mapping, class V>
struct ScaleFunctor {
  V bias, floor, lower_bound;
  /// False if the floor alone keeps every scale off the bound, which spares the gradient half its arithmetic.
  bool may_clamp = true;

  /// NaN stays NaN.
  SHEAF_INLINE V scale(V raw) const {
    const V mapped = map(raw + bias) + floor;
    return select(mapped < lower_bound, lower_bound, mapped);
  }

  /// Maps `raw` again rather than read the scale: that saves a load, and tells a clamped scale from one on the bound.
  SHEAF_INLINE V gradient(V raw, V g) const {
    const V x = raw + bias;
    if (!may_clamp) return select(x == x, chain(x, g), V(0));
    return select(map(x) + floor >= lower_bound, chain(x, g), V(0));
  }

 private:
  static SHEAF_INLINE V map(V x) {
    if constexpr (Mapping == ScaleMapping::softplus)
      return softplus(x);
    else if constexpr (Mapping == ScaleMapping::exp)
      return exp(x);
    else if constexpr (Mapping == ScaleMapping::expln)
      return select(x <= V(0), exp(x), log1p(x) + V(1));
    else if constexpr (Mapping == ScaleMapping::relu)
      return Relu::value(x);
    else
      return x;
  }

  static SHEAF_INLINE V chain(V x, V g) {
    if constexpr (Mapping == ScaleMapping::softplus)
      return g * logistic(x);
    else if constexpr (Mapping == ScaleMapping::exp)
      return settled(g, g * exp(x));
    else if constexpr (Mapping == ScaleMapping::expln)
      return select(x <= V(0), g * exp(x), g / (x + V(1)));
    else if constexpr (Mapping == ScaleMapping::relu)
      return Relu::by_first(g, x);
    else
      return g;
  }
};

/// Calls `f(std::integral_constant<ScaleMapping, mapping>{})`.
template <class F>
decltype(auto) with_mapping(ScaleMapping mapping, F&& f) {
  using M = ScaleMapping;
  switch (mapping) {
    case M::softplus: return f(std::integral_constant<M, M::softplus>{});
    case M::exp: return f(std::integral_constant<M, M::exp>{});
    case M::expln: return f(std::integral_constant<M, M::expln>{});
    case M::relu: return f(std::integral_constant<M, M::relu>{});
    default: return f(std::integral_constant<M, M::identity>{});
  }
}

}  // namespace sheaf::detail::SHEAF_TARGET
