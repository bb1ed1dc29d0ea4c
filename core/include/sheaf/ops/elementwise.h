#pragma once

#include "sheaf/tensor.h"

// Operands broadcast against each other. They share one device, except that a CPU tensor with no axes goes anywhere.

namespace sheaf {

// Arithmetic. Integers wrap around.

Tensor add(const Operand& a, const Operand& b);
Tensor sub(const Operand& a, const Operand& b);
Tensor mul(const Operand& a, const Operand& b);
/// True division: integers give f32.
Tensor div(const Operand& a, const Operand& b);
/// Rounds the quotient down. An integer divided by zero gives 0.
Tensor floor_divide(const Operand& a, const Operand& b);
/// Has the sign of `b`, like Python's `%`. An integer modulo zero gives 0.
Tensor remainder(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
/// Halves go to the even neighbour.
Tensor round(const Tensor& x);
/// `start + weight * (end - start)`, exact at both ends.
Tensor lerp(const Operand& start, const Operand& end, const Operand& weight);

// Real functions. Integers give f32.

Tensor reciprocal(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
/// `log(exp(a) + exp(b))`, with no overflow.
Tensor logaddexp(const Tensor& a, const Tensor& b);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const Operand& y, const Operand& x);
Tensor atanh(const Tensor& x);
Tensor erf(const Tensor& x);

// Activations

Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
/// `x * sigmoid(x)`.
Tensor silu(const Tensor& x);
/// `log(1 + exp(x))`, with no overflow.
Tensor softplus(const Tensor& x);
/// `log(sigmoid(x))`, with no overflow.
Tensor logsigmoid(const Tensor& x);
/// `x * tanh(softplus(x))`.
Tensor mish(const Tensor& x);
/// `x / (1 + |x|)`.
Tensor softsign(const Tensor& x);
/// The exact form, with erf.
Tensor gelu(const Tensor& x);

// Selection. NaN in any operand of a minimum, maximum or clamp gives NaN.

Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clamp(const Tensor& x, const Operand& min, const Operand& max);
Tensor clamp_min(const Operand& x, const Operand& min);
Tensor clamp_max(const Operand& x, const Operand& max);
/// `a` where the bool tensor `condition` holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// `x` with `value` where the bool tensor `mask` holds.
Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value);
/// `x` with `nan` for NaN, and the largest finite numbers for the infinities.
Tensor nan_to_num(const Tensor& x, double nan = 0);

// Tests. Each gives a bool tensor.

Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);
Tensor logical_not(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);

// Operators

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

/// In place, as in Python: every handle to `x` sees the change.
inline Tensor operator+=(const Tensor& x, const Operand& other) { return x.add_(other); }
inline Tensor operator-=(const Tensor& x, const Operand& other) { return x.sub_(other); }
inline Tensor operator*=(const Tensor& x, const Operand& other) { return x.mul_(other); }
inline Tensor operator/=(const Tensor& x, const Operand& other) { return x.div_(other); }

/// On bool tensors only.
Tensor operator~(const Tensor& x);
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator^(const Tensor& a, const Tensor& b);

}  // namespace sheaf
