// The public element-wise ops. Their arithmetic and gradients are in core/kernels/elementwise-inl.h.

#include "sheaf/ops/elementwise.h"

#include <cmath>
#include <limits>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/base/fail.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

#define SHEAF_DEFINE_UNARY(Functor, name) \
  Tensor name(const Tensor& x) { return map(MapOp::name, {x}); }
#define SHEAF_DEFINE_BINARY(Functor, name) \
  Tensor name(const Operand& a, const Operand& b) { return map(MapOp::name, {a, b}); }

SHEAF_UNARY_OPS(SHEAF_DEFINE_UNARY)
SHEAF_BINARY_OPS(SHEAF_DEFINE_BINARY)

namespace {

const Tensor& require_bool(const char* op, const Tensor& x) {
  if (x.dtype() != DType::boolean) fail("{}: needs a bool tensor, got {}; compare it with 0", op, x.dtype());
  return x;
}

/// `value` as a number that does not promote `x`.
Scalar as_element_of(const Tensor& x, Scalar value) {
  if (x.dtype() == DType::boolean) return value.as<double>() != 0;
  require_fits("masked_fill", value, x.dtype());
  return is_floating_point(x.dtype()) ? value : Scalar(value.as<std::int64_t>());
}

/// For an op whose input may be changed in place before the backward pass.
Tensor free_to_change(const Tensor& x) { return wants_grad(x) ? clone(x) : x; }

}  // namespace

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.tensor() != nullptr && exponent.tensor() == nullptr) {
    const Tensor& x = *base.tensor();
    const auto power = exponent.number().as<double>();
    // The general power is slower than these.
    if (is_floating_point(x.dtype())) {
      if (power == 0) return map(MapOp::zeroth_power, {x});
      if (power == 1) return clone(raised(x));
      if (power == 2) return square(x);
      if (power == 3) return map(MapOp::third_power, {x});
      if (power == 0.5) return sqrt(raised(x));
      if (power == -0.5) return rsqrt(x);
      if (power == -1) return reciprocal(x);
      if (power == -2) return map(MapOp::inverse_square, {x});
    } else if (power < 0 && exponent.number().dtype() != DType::f64) {
      fail("pow: an integer tensor has no negative integer power, got {}; convert it with to()", power);
    }
  }
  return map(MapOp::pow, {base, exponent});
}

Tensor lerp(const Operand& start, const Operand& end, const Operand& weight) {
  return map(MapOp::lerp, {start, end, weight});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) { return map(MapOp::leaky_relu, {x, negative_slope}); }

Tensor elu(const Tensor& x, double alpha) { return map(MapOp::elu, {x, alpha}); }

Tensor clamp(const Tensor& x, const Operand& min, const Operand& max) { return map(MapOp::clamp, {x, min, max}); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return map(MapOp::where, {require_bool("where", condition), a, b});
}

Tensor logsigmoid(const Tensor& x) { return map(MapOp::logsigmoid, {free_to_change(x)}); }

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  return map(MapOp::logaddexp, {free_to_change(a), free_to_change(b)});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value) {
  return where(require_bool("masked_fill", mask), as_element_of(x, value), x);
}

Tensor nan_to_num(const Tensor& x, double nan) {
  if (!is_floating_point(x.dtype())) return clone(x);
  constexpr double largest[] = {65504, 0x1.fep127, std::numeric_limits<float>::max(),
                                std::numeric_limits<double>::max()};
  const double limit = largest[static_cast<int>(x.dtype()) - static_cast<int>(DType::f16)];
  return map(MapOp::nan_to_num, {x, nan, limit});
}

Tensor operator^(const Tensor& a, const Tensor& b) {
  return ne(require_bool("operator^", a), require_bool("operator^", b));
}

Tensor operator~(const Tensor& x) { return logical_not(require_bool("operator~", x)); }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return logical_and(require_bool("operator&", a), require_bool("operator&", b));
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  return logical_or(require_bool("operator|", a), require_bool("operator|", b));
}

}  // namespace sheaf
