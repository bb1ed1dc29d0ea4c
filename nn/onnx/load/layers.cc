// ONNX's products, norms and attention.

#include <cmath>

#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

Tensor gemm(const NodeCall& x) {
  const Tensor a = x.flag("transA") ? transpose(x[0], -1, -2) : x[0], weight = x.flag("transB") ? x[1] : t(x[1]);
  const double alpha = x.real("alpha", 1), beta = x.real("beta", 1);
  const bool has_addend = x.has(2) && beta != 0;
  if (has_addend && alpha == 1 && beta == 1 && x[2].shape() == Shape{weight.size(0)}) return linear(a, weight, x[2]);
  const Tensor product = alpha == 1 ? linear(a, weight) : alpha * linear(a, weight);
  return has_addend ? product + (beta == 1 ? x[2] : beta * x[2]) : product;
}

Tensor contracted(const NodeCall& x) {
  const PoolVector<Tensor> inputs = x.all();
  return einsum(x.text("equation", ""), std::vector(inputs.begin(), inputs.end()));
}

/// The fused norms leave it to us to check their arguments. A vector of `count` comes back as it is.
Tensor per_channel(const NodeCall& x, int input, std::int64_t count) {
  if (!is_floating_point(x[0].dtype()) || x[input].shape() != Shape{count} || x[input].device() != x[0].device()) {
    fail("the input is {} {} on {}, but its input {} is {} on {}", x[0].dtype(), x[0].shape(), x[0].device(), input,
         x[input].shape(), x[input].device());
  }
  return x[input];
}

Tensor batch_normalized(const NodeCall& x) {
  const std::int64_t channels = x[0].size(1);
  const bool is_training = x.flag("training_mode");
  const double momentum = x.real("momentum", 0.9);
  Tensor mean = is_training ? Tensor() : per_channel(x, 3, channels),
         var = is_training ? Tensor() : per_channel(x, 4, channels);
  Tensor result =
      batch_norm(x[0], mean, var, per_channel(x, 1, channels), per_channel(x, 2, channels), x.real("epsilon", 1e-5));
  for (int i = 1; is_training && i <= 2; ++i)
    x.give(i, to(lerp(i == 1 ? mean : var, x[2 + i], momentum), x[2 + i].dtype()));
  return result;
}

Tensor group_normalized(const NodeCall& x, std::int64_t groups) {
  const std::int64_t channels = x[0].size(1);
  if (groups < 1 || channels % groups != 0) fail("{} channels do not make {} groups", channels, groups);
  // Before opset 21, a group has one weight and one bias.
  const bool is_by_group = x[1].numel() != channels;
  const auto for_channels = [&](int input) {
    return is_by_group ? repeat_interleave(per_channel(x, input, groups), channels / groups, 0)
                       : per_channel(x, input, channels);
  };
  return group_norm(x[0], groups, for_channels(1), for_channels(2), x.real("epsilon", 1e-5));
}

Tensor layer_normalized(const NodeCall& x, bool centres) {
  const int axis = x.axis(-1);
  const double eps = x.real("epsilon", 1e-5);
  const Shape shape = x.shape_of(0), axes = last_axes(shape.size() - axis);
  if (x.wants(1)) x.give(1, mean(x[0], axes, {.keepdim = true}));
  if (x.wants(2)) x.give(2, rsqrt(var(x[0], axes, {.correction = 0, .keepdim = true}) + eps));
  if (!is_floating_point(x[0].dtype())) fail("needs a floating-point tensor, got {}", x[0].dtype());
  const Tensor &weight = x[1], bias = x.optional(2);
  if (axes.size() == 1 && weight.shape() == Shape{shape.back()}) return layer_norm(x[0], weight, bias, eps, centres);
  const Tensor scaled = reshape(layer_norm(flatten(x[0], axis), {}, {}, eps, centres), shape) * weight;
  return bias.defined() ? scaled + bias : scaled;
}

Tensor without_dropout(const NodeCall& x) {
  if (x.has(2) && x.integer(2) != 0 && (!x.has(1) || x.real(1) != 0))
    fail("it was exported for training; export the model in eval mode");
  if (x.wants(1)) x.give(1, ones_like(x[0], {.dtype = DType::boolean}));
  return x[0];
}

/// What is added to [batch, heads, queries, keys] scores. `earlier` keys come before the first query's own.
Tensor attention_offsets(const NodeCall& x, const Tensor& scores, std::int64_t earlier) {
  Tensor offsets = zeros({}, scores.options());
  if (x.has(3)) {
    offsets = x[3].dtype() == DType::boolean ? where(x[3], offsets, -INFINITY) : x[3];
    if (const std::int64_t missing = scores.size(3) - offsets.size(-1); missing > 0)
      offsets = pad(offsets, {0, missing}, {.value = -INFINITY});
  }
  const TensorOptions here = {.device = x.device};
  const Tensor key = arange(scores.size(3), here), query = unsqueeze(arange(scores.size(2), here), 1);
  const Tensor lengths = x.has(6) ? reshape(x[6], {-1, 1, 1, 1}) : Tensor();
  const Tensor ahead = key - (x.has(6) ? query + lengths - scores.size(2) : query + earlier);
  const std::int64_t left = x.integer("left_window_size", -1), right = x.integer("right_window_size", -1);
  if (x.flag("is_causal")) offsets = where(ahead <= 0, offsets, -INFINITY);
  if (left >= 0) offsets = where(ahead >= -left, offsets, -INFINITY);
  if (right >= 0) offsets = where(ahead <= right, offsets, -INFINITY);
  return x.has(6) ? where(key < lengths, offsets, -INFINITY) : offsets;
}

Tensor attention(const NodeCall& x) {
  const auto by_head = [&](int input, const char* heads) {
    const std::int64_t count = x.integer(heads, 0);
    return x[input].dim() == 3 ? transpose(unflatten(x[input], 2, {count, -1}), 1, 2) : x[input];
  };
  const Tensor query = by_head(0, "q_num_heads");
  const auto with_past = [&](int input) {
    const Tensor own = by_head(input, "kv_num_heads"), all = x.has(input + 3) ? cat({x[input + 3], own}, 2) : own;
    x.give(input, all);
    return all.size(1) < query.size(1) && all.size(1) > 0 ? repeat_interleave(all, query.size(1) / all.size(1), 1)
                                                          : all;
  };
  const Tensor key = with_past(1), value = with_past(2);
  const double scale = x.real("scale", 1 / std::sqrt(query.size(3))), cap = x.real("softcap", 0);
  const Tensor scores = matmul(widened(query) * scale, transpose(widened(key), 2, 3));
  const Tensor capped = cap > 0 ? cap * tanh(scores / cap) : scores,
               shifted = capped + attention_offsets(x, scores, x.has(4) ? x[4].size(2) : 0);
  const Tensor stages[] = {scores, capped, shifted, to(softmax(shifted, -1), value.dtype())};
  x.give(3, to(stages[wrap_dim("qk_matmul_output_mode", x.integer("qk_matmul_output_mode", 0), 4)], query.dtype()));
  const Tensor result = matmul(stages[3], value);
  return x[0].dim() == 3 ? flatten(transpose(result, 1, 2), 2) : result;
}

/// Turns pairs of each head's features by the angles of the token's position.
Tensor rotated(const NodeCall& x) {
  const std::int64_t heads = x.integer("num_heads", 0), given = x.integer("rotary_embedding_dim", 0);
  const Tensor by_token = x[0].dim() == 3 ? unflatten(x[0], 2, {heads, -1}) : transpose(x[0], 1, 2);
  const std::int64_t width = given != 0 ? given : by_token.size(3);
  const auto table = [&](int input) { return unsqueeze(x.has(3) ? x[input][x[3]] : x[input], 2); };
  const int side = x.flag("interleaved") ? 4 : 3;
  const Tensor pairs = unflatten(narrow(by_token, 3, 0, width), 3, side == 4 ? Shape{-1, 2} : Shape{2, -1});
  const Tensor a = select(pairs, side, 0), b = select(pairs, side, 1), cosine = table(1), sine = table(2);
  const Tensor turned = flatten(stack({cosine * a - sine * b, sine * a + cosine * b}, side), 3);
  const Tensor result = cat({turned, slice(by_token, 3, {width, none})}, 3);
  return x[0].dim() == 3 ? flatten(result, 2) : transpose(result, 1, 2);
}

constexpr Operator layers[] = {
    {"Gemm", gemm},
    {"MatMul", SHEAF_OP(matmul(x[0], x[1]))},
    {"Einsum", contracted},
    {"BatchNormalization", batch_normalized},
    {"InstanceNormalization", SHEAF_OP(group_normalized(x, x[0].size(1)))},
    {"GroupNormalization", SHEAF_OP(group_normalized(x, x.integer("num_groups")))},
    {"LayerNormalization", SHEAF_OP(layer_normalized(x, true))},
    {"RMSNormalization", SHEAF_OP(layer_normalized(x, false))},
    {"LpNormalization", SHEAF_OP(normalize(x[0], {static_cast<double>(x.integer("p", 2)), x.axis(-1), 1e-37}))},
    {"Dropout", without_dropout},
    {"Attention", attention},
    {"RotaryEmbedding", rotated},
};

}  // namespace

std::span<const Operator> layer_operators() { return layers; }

}  // namespace sheaf::detail
