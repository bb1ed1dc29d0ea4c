// Include once per target.

namespace sheaf::detail::SHEAF_TARGET {

/// Turns two uniform samples of the compute type into two standard normal ones, in place.
template <class V>
SHEAF_INLINE void box_muller(V& u, V& v) {
  const V radius = sqrt(V(-2) * log(V(1) - u));
  V sine(0), cosine(0);
  sin_cos_turns(v, sine, cosine);
  u = radius * cosine;
  v = radius * sine;
}

}  // namespace sheaf::detail::SHEAF_TARGET
