// The public element-wise ops. Their arithmetic and gradients are in core/kernels/elementwise-inl.h.

#include "sheaf/ops/elementwise.h"

#include "core/fail.h"
#include "core/ops/map.h"

namespace sheaf {

using namespace detail;

#define SHEAF_DEFINE_UNARY(Functor, name) \
  Tensor name(const Tensor& x) { return map(MapOp::name, {x}); }
#define SHEAF_DEFINE_BINARY(Functor, name) \
  Tensor name(const Operand& a, const Operand& b) { return map(MapOp::name, {a, b}); }

SHEAF_UNARY_OPS(SHEAF_DEFINE_UNARY)
SHEAF_BINARY_OPS(SHEAF_DEFINE_BINARY)  // NOLINT(readability-inconsistent-declaration-parameter-name)

namespace {

const Tensor& require_bool(const char* op, const Tensor& x) {
  if (x.dtype() != DType::boolean) fail("{}: needs a bool tensor, got {}; compare it with 0", op, x.dtype());
  return x;
}

}  // namespace

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.tensor() != nullptr && exponent.tensor() == nullptr) {
    const Tensor& x = *base.tensor();
    const auto power = exponent.number().as<double>();
    // The general power is far slower than these.
    if (is_floating_point(x.dtype())) {
      if (power == 2) return square(x);
      if (power == 0.5) return sqrt(x);
      if (power == -0.5) return rsqrt(x);
      if (power == -1) return reciprocal(x);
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

Tensor operator~(const Tensor& x) { return logical_not(require_bool("operator~", x)); }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return logical_and(require_bool("operator&", a), require_bool("operator&", b));
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  return logical_or(require_bool("operator|", a), require_bool("operator|", b));
}

Tensor Tensor::add_(const Operand& other) const { return map_in_place("add_", MapOp::add, {*this, other}); }
Tensor Tensor::sub_(const Operand& other) const { return map_in_place("sub_", MapOp::sub, {*this, other}); }
Tensor Tensor::mul_(const Operand& other) const { return map_in_place("mul_", MapOp::mul, {*this, other}); }
Tensor Tensor::div_(const Operand& other) const { return map_in_place("div_", MapOp::div, {*this, other}); }

Tensor Tensor::clamp_(const Operand& min, const Operand& max) const {
  return map_in_place("clamp_", MapOp::clamp, {*this, min, max});
}

Tensor Tensor::lerp_(const Operand& end, const Operand& weight) const {
  return map_in_place("lerp_", MapOp::lerp, {*this, end, weight});
}

}  // namespace sheaf
