// ONNX's element-wise ops, and those that draw random numbers.

#include <cmath>
#include <numbers>

#include "core/ops/map.h"
#include "nn/onnx/load/operators.h"
#include "sheaf/random.h"

namespace sheaf::detail {
namespace {

Tensor fold_inputs(const NodeCall& x, Tensor (*op)(const Operand&, const Operand&)) {
  Tensor result = x[0];
  for (int i = 1; i < x.count(); ++i) result = op(result, x[i]);
  return result;
}

/// Integers round towards zero, as in C.
Tensor divide(const Tensor& a, const Tensor& b) {
  return is_floating_point(a.dtype()) ? a / b : sign(a) * sign(b) * floor_divide(abs(a), abs(b));
}

Tensor power(const NodeCall& x) {
  if (!is_floating_point(x[0].dtype()))
    return to(is_floating_point(x[1].dtype()) ? pow(to(x[0], DType::f64), x[1]) : pow(x[0], x[1]), x[0].dtype());
  // A square, for one, is quicker than the general power.
  return x.is_known(1) && x.shape_of(1).empty() ? pow(x[0], x.real(1)) : to(pow(x[0], x[1]), x[0].dtype());
}

Tensor clip(const NodeCall& x) {
  if (x.opset < 11) return clamp(x[0], x.real("min", -HUGE_VAL), x.real("max", HUGE_VAL));
  if (x.has(1) && x.has(2)) return clamp(x[0], x[1], x[2]);
  return x.has(1) ? clamp_min(x[0], x[1]) : (x.has(2) ? clamp_max(x[0], x[2]) : x[0]);
}

Tensor cast(const NodeCall& x) {
  const StoredType& type = onnx_type(x.integer("to"));
  if (type.widen == nullptr || type.dtype == DType::boolean || type.size == 8) return to(x[0], type.dtype);
  // We hold such an integer in a wider type, but it still wraps around.
  const std::int64_t range = std::int64_t{1} << 8 * type.size, shift = type.numpy_name[0] == 'i' ? range / 2 : 0;
  return to(remainder(to(x[0], DType::i64) + shift, range) - shift, type.dtype);
}

Tensor gelu_of(const NodeCall& call) {
  const Tensor& x = call[0];
  if (call.text("approximate", "none") == "none") return gelu(x);
  return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * pow(x, 3))));
}

/// In f64, so that the square does not overflow.
Tensor inverse_sinh(const Tensor& x) {
  const Tensor side = where(x < 0, -1, 1), size = side * to(x, DType::f64);
  return to(side * log1p(size + square(size) / (1 + sqrt(1 + square(size)))), x.dtype());
}

Tensor hard_sigmoid(const Tensor& x, double slope, double middle) { return clamp(slope * x + middle, 0, 1); }

/// A normal's or a uniform's, in the shape of the input or the attribute.
Tensor draw(const NodeCall& x, bool is_normal) {
  const Value* code = x.attribute("dtype");
  const TensorOptions like = {
      code != nullptr ? onnx_type(code->as<int>()).dtype : (x.has(0) ? x[0].dtype() : DType::f32), x.device};
  const Tensor model = empty(x.has(0) ? x.shape_of(0) : Shape(x.integers("shape")), like);
  return is_normal ? x.real("mean", 0) + x.real("scale", 1) * randn_like(model)
                   : lerp(x.real("low", 0), x.real("high", 1), rand_like(model));
}

using enum Operator::Needs;

// clang-format off
constexpr Operator elementwise[] = {
    {"Identity", SHEAF_OP(x[0])},
    {"Cast", cast},
    {"CastLike", SHEAF_OP(to(x[0], x[1].dtype()))},

    {"Add", SHEAF_OP(x[0] + x[1])},
    {"Sub", SHEAF_OP(x[0] - x[1])},
    {"Mul", SHEAF_OP(x[0] * x[1])},
    {"Div", SHEAF_OP(divide(x[0], x[1]))},
    {"Mod", SHEAF_OP(x.flag("fmod") ? sign(x[0]) * remainder(abs(x[0]), abs(x[1])) : remainder(x[0], x[1]))},
    {"Pow", power},
    {"Sum", SHEAF_OP(fold_inputs(x, add))},
    {"Mean", SHEAF_OP(fold_inputs(x, add) / x.count())},
    {"Max", SHEAF_OP(fold_inputs(x, maximum))},
    {"Min", SHEAF_OP(fold_inputs(x, minimum))},
    {"Clip", clip},
    {"Where", SHEAF_OP(where(x[0], x[1], x[2]))},

    {"Abs", SHEAF_OP(abs(x[0]))},
    {"Neg", SHEAF_OP(-x[0])},
    {"Sign", SHEAF_OP(sign(x[0]))},
    {"Ceil", SHEAF_OP(ceil(x[0]))},
    {"Floor", SHEAF_OP(floor(x[0]))},
    {"Round", SHEAF_OP(round(x[0]))},
    {"Reciprocal", SHEAF_OP(reciprocal(x[0]))},
    {"Sqrt", SHEAF_OP(sqrt(x[0]))},
    {"Exp", SHEAF_OP(exp(x[0]))},
    {"Log", SHEAF_OP(log(x[0]))},
    {"Expm1", SHEAF_OP(expm1(x[0]))},
    {"Log1p", SHEAF_OP(log1p(x[0]))},
    {"Erf", SHEAF_OP(erf(x[0]))},
    {"Sin", SHEAF_OP(sin(x[0]))},
    {"Cos", SHEAF_OP(cos(x[0]))},
    {"Tan", SHEAF_OP(tan(x[0]))},
    {"Asin", SHEAF_OP(asin(x[0]))},
    {"Acos", SHEAF_OP(acos(x[0]))},
    {"Atan", SHEAF_OP(atan(x[0]))},
    {"Sinh", SHEAF_OP(0.5 * (expm1(x[0]) - expm1(-x[0])))},
    {"Cosh", SHEAF_OP(0.5 * (exp(x[0]) + exp(-x[0])))},
    {"Tanh", SHEAF_OP(tanh(x[0]))},
    {"Asinh", SHEAF_OP(inverse_sinh(x[0]))},
    {"Acosh", SHEAF_OP(log1p(x[0] - 1 + sqrt(x[0] - 1) * sqrt(x[0] + 1)))},
    {"Atanh", SHEAF_OP(atanh(x[0]))},

    {"Relu", SHEAF_OP(relu(x[0]))},
    {"LeakyRelu", SHEAF_OP(leaky_relu(x[0], x.real("alpha", 0.01)))},
    {"PRelu", SHEAF_OP(where(x[0] < 0, x[0] * x[1], x[0]))},
    {"ThresholdedRelu", SHEAF_OP(where(x[0] > x.real("alpha", 1), x[0], 0))},
    {"Elu", SHEAF_OP(elu(x[0], x.real("alpha", 1)))},
    {"Celu", SHEAF_OP(where(x[0] > 0, x[0], x.real("alpha", 1) * expm1(clamp_max(x[0], 0) / x.real("alpha", 1))))},
    {"Selu", SHEAF_OP(x.real("gamma", 1.0507009873554805) * elu(x[0], x.real("alpha", 1.6732632423543772)))},
    {"Gelu", gelu_of},
    {"Sigmoid", SHEAF_OP(sigmoid(x[0]))},
    {"HardSigmoid", SHEAF_OP(hard_sigmoid(x[0], x.real("alpha", 0.2), x.real("beta", 0.5)))},
    {"Swish", SHEAF_OP(x[0] * sigmoid(x.real("alpha", 1) * x[0]))},
    {"HardSwish", SHEAF_OP(x[0] * hard_sigmoid(x[0], 1.0 / 6, 0.5))},
    {"Softplus", SHEAF_OP(softplus(x[0]))},
    {"Softsign", SHEAF_OP(softsign(x[0]))},
    {"Mish", SHEAF_OP(mish(x[0]))},

    {"Equal", SHEAF_OP(x[0] == x[1])},
    {"Less", SHEAF_OP(x[0] < x[1])},
    {"LessOrEqual", SHEAF_OP(x[0] <= x[1])},
    {"Greater", SHEAF_OP(x[0] > x[1])},
    {"GreaterOrEqual", SHEAF_OP(x[0] >= x[1])},
    {"Not", SHEAF_OP(~x[0])},
    {"And", SHEAF_OP(x[0] & x[1])},
    {"Or", SHEAF_OP(x[0] | x[1])},
    {"Xor", SHEAF_OP(x[0] ^ x[1])},
    {"IsNaN", SHEAF_OP(isnan(x[0]))},
    {"IsInf", SHEAF_OP(isinf(x[0]) & where(x[0] > 0, x.flag("detect_positive", true), x.flag("detect_negative", true)))},

    {"RandomNormal", SHEAF_OP(draw(x, true)), chance},
    {"RandomNormalLike", SHEAF_OP(draw(x, true)), chance},
    {"RandomUniform", SHEAF_OP(draw(x, false)), chance},
    {"RandomUniformLike", SHEAF_OP(draw(x, false)), chance},
    {"Multinomial", SHEAF_OP(to(multinomial(softmax(x[0], -1), x.integer("sample_size", 1), {.replacement = true}),
                                onnx_type(x.integer("dtype", 6)).dtype)), chance},
};
// clang-format on

}  // namespace

std::span<const Operator> elementwise_operators() { return elementwise; }

}  // namespace sheaf::detail
