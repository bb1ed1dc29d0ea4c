// The error function and its complement.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// -log(erfc(x)) / x - 1, from 0 to where erf rounds to 1.
inline constexpr double erf_single[] = {0.128379172,   0.636619384,     0.102777809,    -0.0191529708,  -0.000160585847,
                                        0.00166723271, -0.000632956934, 0.000117677003, -9.26048659e-06};
inline constexpr double erf_double[] = {
    0.12837916709551256,     0.636619772367591,       0.1027726033013125,      -0.01912844699302836,
    -0.00020919485470860855, 0.0016962076755378424,   -0.0005901324573872249,  2.5904591857148667e-05,
    6.442024393216201e-05,   -2.9575241883728793e-05, 3.1690602372358986e-06,  3.133648321135968e-06,
    -2.0377956712322394e-06, 5.710588072592923e-07,   -1.1946343401718294e-08, -6.562779364500734e-08,
    3.4547657475619574e-08,  -1.0763075664704363e-08, 2.3583160886681833e-09,  -3.757147309976529e-10,
    4.29756210812157e-11,    -3.3609031594308866e-12, 1.6131422294530745e-13,  -3.588182252438004e-15};

template <class T>
SHEAF_INLINE Pack<T> erf(Pack<T> x) {
  const Pack<T> size = at_most(abs(x), Format<T>::is_single ? 4 : 6);
  return copysign(moderate_expm1(-fma(size, fitted<erf_single, erf_double>(size), size)), x);
}

/// erfc(x) exp(x^2) (x + c), in (x - c) / (x + c), from 0 to where erfc underflows. c is 2 and 4.
inline constexpr double erfc_single[] = {1.02158271,      -0.687160928,   0.279471486,   -0.036435835,
                                         -0.0215024284,   0.00643499623,  0.00304146248, -0.000726599879,
                                         -0.000527402552, -4.57605028e-05};
inline constexpr double erfc_double[] = {
    1.095995661000491,      -0.9765487290808824,    0.7732087022652409,      -0.5408538313131871,
    0.33085158787779084,    -0.17401093724150302,   0.07638151491422185,     -0.026370053316251325,
    0.00611205560206641,    -0.0002809590738398797, -0.00045505235894753517, 0.00017681392985124123,
    -3.63631779652469e-06,  -1.886468529456865e-05, 4.6967246122041885e-06,  1.432536420987081e-06,
    -8.484778226428114e-07, -8.690349695351475e-08, 1.24292771902949e-07,    9.613249009876095e-09,
    -1.381495914126907e-08, -2.75739654424626e-09};

template <class T>
SHEAF_INLINE Pack<T> gaussian(Pack<T> x) {
  return exp_of_nonpositive(-x * x);
}

/// The rounding of x^2 counts x^2 times over, as does that of the argument which `gelu` scales.
template <class T>
SHEAF_INLINE Pack<T> erfc(Pack<T> x) {
  using V = Pack<T>;
  const V size = at_most(abs(x), Format<T>::is_single ? 10.2 : 27.4), c(Format<T>::is_single ? 2 : 4);
  const V inverse = V(1) / (size + c);
  const V tail = fitted<erfc_single, erfc_double>((size - c) * inverse) * inverse * gaussian(x);
  return select(x < V(0), V(2) - tail, tail);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
