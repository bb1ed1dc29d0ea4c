#pragma once

// The gamma function and the gamma distribution, for positive arguments. Any other gives NaN.

#include <cmath>

#include "core/kernels/philox.h"
#include "core/kernels/scalar_math.h"

namespace sheaf::detail {

/// From here on, Stirling's series is exact to f64 within seven terms. A smaller argument is raised by this much, which
/// costs less than a loop whose length varies.
inline constexpr int stirling_start = 10;

/// The sum over k from 1 to 7 of `B(2k) weight(k) / x^(2k - 2)`, with the Bernoulli numbers B.
template <class Weight>
SHEAF_INLINE double bernoulli_series(double inverse, const Weight& weight) {
  const double square = inverse * inverse;
  double total = 7. / 6 * weight(7.);
  total = total * square - 691. / 2730 * weight(6.);
  total = total * square + 5. / 66 * weight(5.);
  total = total * square - 1. / 30 * weight(4.);
  total = total * square + 1. / 42 * weight(3.);
  total = total * square - 1. / 30 * weight(2.);
  return total * square + 1. / 6 * weight(1.);
}

/// Not the C library's, which writes to a global. The constant is log(2 pi) / 2.
SHEAF_INLINE double log_gamma(double x) {
  if (!(x > 0 && x < INFINITY)) return x == 0 || x == INFINITY ? INFINITY : NAN;
  // The factors from x to x + 9, in pairs from both ends.
  const double ends = x * (x + 9),
               product = x < stirling_start ? ends * (ends + 8) * ((ends + 14) * (ends + 18)) * (ends + 20) : 1;
  x += x < stirling_start ? stirling_start : 0;
  const double series = bernoulli_series(1 / x, [](double k) { return 1 / (2 * k * (2 * k - 1)); }) / x;
  return (x - 0.5) * std::log(x) - x + 0.91893853320467274 + series - std::log(product);
}

/// The derivative of `log_gamma` of that order plus one, so that 0 gives the digamma function.
SHEAF_INLINE double polygamma(int order, double x) {
  if (!(x >= 0)) return NAN;
  double steps = 0;
  if (order == 0) {
    // The inverses in those pairs, as one fraction.
    const double ends = x * (x + 9), second = ends + 8, third = ends + 14, fourth = ends + 18, last = ends + 20;
    const double inner = second * third, outer = fourth * last,
                 sums = (second + third) * outer + (fourth + last) * inner;
    if (x < stirling_start)
      steps = (2 * x + 9) * (sums * ends + inner * outer) / (inner * outer * ends), x += stirling_start;
    const double inverse = 1 / x, series = bernoulli_series(inverse, [](double k) { return 1 / (2 * k); });
    return std::log(x) - inverse * (0.5 + inverse * series) - steps;
  }
  if (order == 1) {
    if (x < stirling_start) {
      for (int i = 0; i < stirling_start / 2; ++i) {
        const double low = (x + i) * (x + i), high = (x + 9 - i) * (x + 9 - i);
        steps += (low + high) / (low * high);
      }
      x += stirling_start;
    }
    const double inverse = 1 / x;
    return steps +
           inverse * (1 + inverse * (0.5 + inverse * bernoulli_series(inverse, [](double /*k*/) { return 1.; })));
  }
  while (x < stirling_start + 2 * (order - 1)) steps += scalar_math::whole_power(1 / x++, order + 1);
  const double inverse = 1 / x, series = bernoulli_series(inverse, [&](double k) {
                                  double weight = 1;
                                  for (int i = 1; i < order; ++i) weight *= (2 * k + i) / (i + 1);
                                  return weight;
                                });
  double factor = -1;
  for (int i = 1; i <= order; ++i) factor *= -i;
  return factor *
         (steps + scalar_math::whole_power(inverse, order) * (1. / order + inverse * (0.5 + inverse * series)));
}

/// The logarithm of a sample, which itself may underflow, by Marsaglia and Tsang's method (2000). `key` seeds a Philox
/// stream of the element's own, since the number of tries varies.
SHEAF_INLINE double log_gamma_sample(double shape, std::uint64_t key) {
  if (!(shape > 0 && shape < INFINITY)) return NAN;
  const double d = (shape < 1 ? shape + 1 : shape) - 1. / 3, c = 1 / std::sqrt(9 * d);
  for (std::uint64_t attempt = 0;; ++attempt) {
    const PhiloxBlock bits = philox(key, 0, attempt);
    const auto uniform = [&](int i) { return (bits.words[i] + 0.5) * 0x1p-32; };
    // The polar method, which needs no trigonometry.
    const double a = 2 * uniform(0) - 1, b = 2 * uniform(1) - 1, radius = a * a + b * b;
    if (radius >= 1) continue;
    const double z = a * std::sqrt(-2 * std::log(radius) / radius), root = 1 + c * z, v = root * root * root;
    if (root <= 0) continue;
    if (uniform(2) > 1 - 0.0331 * z * z * z * z && std::log(uniform(2)) > 0.5 * z * z + d * (1 - v + std::log(v)))
      continue;
    return std::log(d * v) + (shape < 1 ? std::log(uniform(3)) / shape : 0);
  }
}

/// How the logarithm of a sample moves with the shape while its quantile stays (Figurnov, Mohamed and Mnih, 2018).
SHEAF_INLINE double log_sample_slope(double shape, double log_sample) {
  const double x = std::exp(log_sample);
  if (shape > 100) {
    // The series would be long, and the cube root of a sample is normal to within 1e-5 of this slope.
    const double d = shape - 1. / 3;
    return (1.5 * std::cbrt(d / x) - 0.5) / d;
  }
  // Term by term, from the series of the distribution function.
  double term = 1, gap = polygamma(0, shape + 1) - log_sample, total = gap, size = 1;
  for (double next = shape + 1; term > 1e-16 * size;) {
    const double inverse = 1 / next++;
    term *= x * inverse, gap += inverse;
    total += term * gap, size += term;
  }
  return total / shape;
}

}  // namespace sheaf::detail
