#include <algorithm>
#include <cmath>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"
#include "sheaf/random.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr const char* attention_op = "scaled_dot_product_attention";

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options) {
  const char* op = attention_op;
  require_floating_point(op, query.dtype());
  for (const Tensor* x : {&key, &value}) require_same_device(op, impl(query), impl(*x));
  if (key.dtype() != query.dtype() || value.dtype() != query.dtype())
    fail("{}: query, key and value are {}, {} and {}; convert them with to()", op, query.dtype(), key.dtype(),
         value.dtype());
  Shape batch = batch_axes(query.shape());
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2) || !broadcast_into(batch, batch_axes(key.shape())) ||
      !broadcast_into(batch, batch_axes(value.shape()))) {
    fail("{}: needs [..., queries, features], [..., keys, features] and [..., keys, width], got {}, {} and {}", op,
         query.shape(), key.shape(), value.shape());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
    fail("{}: dropout_p must be from 0 to 1, got {}", op, options.dropout_p);
  const Tensor& mask = options.attn_mask;
  if (!mask.defined()) return;
  require_same_device(op, impl(query), impl(mask));
  const Shape scores = joined(batch, {query.size(-2), key.size(-2)});
  if ((mask.dtype() != DType::boolean && !is_floating_point(mask.dtype())) || !broadcasts_to(mask.shape(), scores))
    fail("{}: the mask must be bool or real and broadcast to {}, got {} {}", op, scores, mask.dtype(), mask.shape());
}

/// `x` with each head repeated for the queries that share it.
Tensor for_each_query_head(const Tensor& x, const Tensor& query) {
  if (x.dim() < 3 || query.dim() < 3 || x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0)
    fail("{}: with enable_gqa, the heads of {} must divide those of the query {}", attention_op, x.shape(),
         query.shape());
  return repeat_interleave(x, query.size(-3) / x.size(-3), -3);
}

/// The mask and causality as one term for the scores, or nothing.
Tensor score_offsets(const Tensor& scores, const AttentionOptions& options, std::int64_t first_query) {
  Tensor offsets = options.attn_mask;
  if (offsets.defined() && offsets.dtype() == DType::boolean) offsets = where(offsets, 0.0, -INFINITY);
  if (!options.is_causal) return offsets;
  const TensorOptions here = {.device = scores.device()};
  return where(unsqueeze(arange(first_query, first_query + scores.size(-2), here), 1) >= arange(scores.size(-1), here),
               or_else(offsets, 0), -INFINITY);
}

}  // namespace

// Scores and their softmax are f32 for halves too, as in FlashAttention.
TensorPair detail::attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                          std::int64_t first_query) {
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<double>(static_cast<double>(query.size(-1)), 1)));
  Tensor scores = matmul(widened(query) * scale, transpose(widened(key), -1, -2));
  if (const Tensor offsets = score_offsets(scores, options, first_query); offsets.defined()) {
    const bool is_in_place = !wants_grad(scores, offsets) && broadcasts_to(offsets.shape(), scores.shape());
    scores = is_in_place ? scores.add_(offsets) : scores + to(offsets, scores.dtype());
  }
  const Tensor weights = to(drop_out(softmax(std::exchange(scores, {}), -1), options.dropout_p, {}), value.dtype());
  return {matmul(weights, value), weights};
}

Tensor detail::attend_in_blocks(const Tensor& query, const Tensor& key, const Tensor& value,
                                const AttentionOptions& options) {
  // A block of causal queries needs only the keys up to its end, which nearly halves the work. A GPU would rather have
  // few launches.
  const std::int64_t block = query.device().is_cpu() ? 128 : 1024, queries = query.size(-2);
  if (!options.is_causal || queries <= block) return attend(query, key, value, options).first;
  const Tensor& mask = options.attn_mask;
  AttentionOptions own = options;
  std::vector<Tensor> results;
  for (std::int64_t first = 0; const Tensor& part : split(query, block, -2)) {
    const Slice rows(first, first + block), seen(0, first + block);
    if (mask.defined())
      own.attn_mask = expand(mask, broadcast_shapes(mask.shape(), {queries, key.size(-2)}))[{ellipsis, rows, seen}];
    results.push_back(attend(part, slice(key, -2, seen), slice(value, -2, seen), own, first).first);
    first += block;
  }
  return cat(results, -2);
}

Tensor detail::drop_out(const Tensor& x, double p, const std::optional<Generator>& generator) {
  if (p == 0) return x;
  return where(rand_like(x, {.dtype = DType::f32, .generator = generator}) < p, 0, x * (p < 1 ? 1 / (1 - p) : 0));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (is_autocasting())
    return call_lowered([&](const auto&... all) { return scaled_dot_product_attention(all..., options); }, query, key,
                        value);
  const Tensor keys = options.enable_gqa ? for_each_query_head(key, query) : key,
               values = options.enable_gqa ? for_each_query_head(value, query) : value;
  check_attention(query, keys, values, options);
  return attend_in_blocks(query, keys, values, options);
}

}  // namespace sheaf
