// The element-wise ops. elementwise-inl.h has their arithmetic, with the reasons for its special cases.

#include <cmath>
#include <numbers>

#include "core/kernels/elementwise-inl.h"
#include "nn/onnx/save/forms.h"

namespace sheaf::detail {
namespace {

constexpr std::pair<MapOp, const char*> same_in_onnx[] = {
    {MapOp::add, "Add"},         {MapOp::sub, "Sub"},           {MapOp::mul, "Mul"},
    {MapOp::div, "Div"},         {MapOp::pow, "Pow"},           {MapOp::neg, "Neg"},
    {MapOp::abs, "Abs"},         {MapOp::sign, "Sign"},         {MapOp::reciprocal, "Reciprocal"},
    {MapOp::sqrt, "Sqrt"},       {MapOp::exp, "Exp"},           {MapOp::log, "Log"},
    {MapOp::erf, "Erf"},         {MapOp::sin, "Sin"},           {MapOp::cos, "Cos"},
    {MapOp::tan, "Tan"},         {MapOp::asin, "Asin"},         {MapOp::acos, "Acos"},
    {MapOp::atan, "Atan"},       {MapOp::tanh, "Tanh"},         {MapOp::atanh, "Atanh"},
    {MapOp::sigmoid, "Sigmoid"}, {MapOp::softplus, "Softplus"}, {MapOp::softsign, "Softsign"},
    {MapOp::maximum, "Max"},     {MapOp::minimum, "Min"},       {MapOp::clamp_min, "Max"},
    {MapOp::clamp_max, "Min"}};

Wire of(const char* op, Wire x) { return node(op, {x}); }
Wire squared(Wire x) { return x * x; }
Wire clamped(Wire x, const Term& low, const Term& high) { return node("Min", {node("Max", {x, low}), high}); }
Wire weighed(Wire a, Wire b) { return select(is_equal(a, 0) || is_equal(b, 0), 0, a * b); }

/// Near 0, it takes back what rounding `1 + x` has changed.
Wire log_of_one_plus(Wire x) {
  const Wire sum = 1 + x, plain = of("Log", sum);
  return select(of("Abs", x) < 0.5, plain - (sum - 1 - x) / sum, plain);
}

Wire angle(Wire y, Wire x) {
  const Wire own = select(is_equal(y, 0), y, of("Atan", y / x));
  return select(x < 0, select(y < 0, own - std::numbers::pi, own + std::numbers::pi), own);
}

Wire remainder_of(Wire a, Wire b) {
  if (!is_floating_point(a.dtype)) return node("Mod", {a, b});
  const Wire rest = node("Mod", {a, b}, {{"fmod", 1}});
  return select(of("Sign", rest) * of("Sign", b) < 0, rest + b, rest);
}

Wire huber_of(Wire error, Wire threshold, Wire factor) {
  const Wire clipped = clamped(error, -threshold, threshold);
  return clipped * factor * (error - 0.5 * clipped);
}

Wire by_elements(MapOp op, const TracedCall& x) {
  using enum MapOp;
  const bool is_real = is_floating_point(x.compute);
  const auto truth = [&](std::size_t input) { return x.as(input, DType::boolean); };
  const auto whole = [&](const char* rounding, Wire y) { return is_real ? of(rounding, y) : y; };
  const auto size = [&] { return of("Abs", x.as(0, is_real ? x.compute : DType::f32)); };
  // A copy goes straight to the result's type.
  if (op == copy && x.inputs[0].defined()) return x.inputs[0];
  const std::size_t count = x.inputs.size();
  const Wire a = x[0], b = count > 1 ? x[1] : Wire(), c = count > 2 ? x[2] : Wire();
  for (const auto& [own, name] : same_in_onnx) {
    if (own == op) return node(name, {a, b});
  }
  switch (op) {
    case copy: return a;
    case square: return squared(a);
    case third_power: return squared(a) * a;
    case inverse_square: return squared(1 / a);
    case zeroth_power: return node("Pow", {a, 0});
    case rsqrt: return of("Reciprocal", of("Sqrt", a));
    case mul_add: return a * b + c;
    case weigh: return weighed(a, b);
    case numerator_grad: return select(is_equal(a, 0), a, a / b);
    case lerp: return select(c < 0.5, a + c * (b - a), b - (b - a) * (1 - c));
    case remainder: return remainder_of(a, b);
    case floor_divide: return whole("Round", (a - remainder_of(a, b)) / b);
    case floor: return whole("Floor", a);
    case ceil: return whole("Ceil", a);
    case round: return whole("Round", a);
    case trunc: return select(a < 0, whole("Ceil", a), whole("Floor", a));

    case expm1: return of("Tanh", 0.5 * a) * (of("Exp", a) + 1);
    case log1p: return log_of_one_plus(a);
    case log2: return of("Log", a) * std::numbers::log2e;
    case log10: return of("Log", a) * std::numbers::log10e;
    case log_ratio: return of("Log", a / b);
    case logaddexp: return node("Max", {a, b}) + of("Softplus", -of("Abs", select(is_equal(a, b), 0, a - b)));
    case atan2: return angle(a, b);

    case relu: return is_real ? of("Relu", a) : node("Max", {a, 0});
    case leaky_relu: return node("LeakyRelu", {a}, {{"alpha", x.number(1).as<double>()}});
    case elu: return node("Elu", {a}, {{"alpha", x.number(1).as<double>()}});
    case silu: return a * of("Sigmoid", a);
    case gelu: return a * (of("Erf", a / std::numbers::sqrt2) + 1) * 0.5;
    case mish: return a * of("Tanh", of("Softplus", a));
    case logsigmoid: return -of("Softplus", -a);

    case where: return select(truth(0), b, c);
    case clamp:
      return x.shape_of(1).empty() && x.shape_of(2).empty() && is_real ? node("Clip", {a, b, c}) : clamped(a, b, c);
    case keep_if_le: return select(b <= c, a, 0);
    case nan_to_num: return select(node("IsNaN", {a}, {}, DType::boolean), b, clamped(a, -c, c));
    case below_peak: return select(is_equal(a, b) && a > -INFINITY, 0, select(is_equal(a, b), a, a - b));

    case eq: return is_equal(a, b);
    case ne: return !is_equal(a, b);
    case lt: return a < b;
    case le: return a <= b;
    case gt: return a > b;
    case ge: return a >= b;
    case logical_and: return truth(0) && truth(1);
    case logical_or: return truth(0) || truth(1);
    case logical_xor: return node("Xor", {truth(0), truth(1)});
    case logical_not: return !truth(0);
    case isnan: return node("IsNaN", {size()}, {}, DType::boolean);
    case isinf: return is_equal(size(), INFINITY);
    case isfinite: return size() < INFINITY;

    case huber: return huber_of(a, b, c);
    case huber_between: return huber_of(a - b, c, x[3]);
    case binary_cross_entropy: return of("Softplus", -of("Abs", a)) + weighed(a, cast(a > 0, a.dtype) - b);
    case squash: return clamped(0.5 * (b + c) + 0.5 * (c - b) * of("Tanh", a), b, c);
    case normal_log_prob: return -0.5 * squared((a - b) / c) - of("Log", c) - 0.5 * std::log(2 * std::numbers::pi);
    default: return {};
  }
}

}  // namespace

Wire form_of(const basic::Map& map, const TracedCall& x) {
  Shape shape;
  for (std::size_t i = 0; i < x.inputs.size(); ++i) broadcast_into(shape, x.shape_of(i));
  const Wire result = by_elements(map.op, x);
  return result.defined() ? expanded(result, shape, x.result) : result;
}

}  // namespace sheaf::detail
