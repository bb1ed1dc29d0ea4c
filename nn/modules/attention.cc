#include "sheaf/nn/attention.h"

#include <cmath>

#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

std::int64_t checked_width(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadOptions& options) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0)
    fail("MultiheadAttention: embed_dim must be a positive multiple of num_heads, got {} and {}", embed_dim, num_heads);
  if (options.kdim.value_or(1) < 1 || options.vdim.value_or(1) < 1)
    fail("MultiheadAttention: kdim and vdim must be positive, got {} and {}", options.kdim.value_or(embed_dim),
         options.vdim.value_or(embed_dim));
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("MultiheadAttention: dropout must be from 0 to 1, got {}", options.dropout);
  return embed_dim;
}

/// A mask that has one of two shapes, as a term for the scores.
Tensor offsets_of(const char* name, const Tensor& mask, const Tensor& query, const Shape& shape, const Shape& other) {
  if ((mask.shape() != shape && mask.shape() != other) ||
      (mask.dtype() != DType::boolean && !is_floating_point(mask.dtype()))) {
    fail("MultiheadAttention: {} must be a bool or real {}{}, got {} {}", name, shape,
         other != shape ? fmt::format(" or {}", other) : "", mask.dtype(), mask.shape());
  }
  require_same_device("MultiheadAttention", impl(query), impl(mask));
  return mask.dtype() == DType::boolean ? where(mask, -INFINITY, 0.0) : mask;
}

/// Both masks, for scores of shape [batch, heads, queries, keys].
Tensor joined_masks(const AttentionMasks& masks, const Tensor& query, const Shape& scores) {
  const std::int64_t batch = scores[0], heads = scores[1], queries = scores[2], keys = scores[3];
  Tensor total;
  if (masks.attn_mask.defined()) {
    total = offsets_of("attn_mask", masks.attn_mask, query, {queries, keys}, {batch * heads, queries, keys});
    if (total.dim() == 3) total = reshape(total, scores);
  }
  if (!masks.key_padding_mask.defined()) return total;
  const Shape shape = query.dim() == 3 ? Shape{batch, keys} : Shape{keys};
  const Tensor padding =
      reshape(offsets_of("key_padding_mask", masks.key_padding_mask, query, shape, shape), {batch, 1, 1, keys});
  return total.defined() ? total + padding : padding;
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadOptions& options)
    : out_proj(checked_width(embed_dim, num_heads, options), embed_dim, {options.bias, options.device, options.dtype}),
      heads_(num_heads),
      dropout_(options.dropout),
      batch_first_(options.batch_first) {
  const TensorOptions here = {options.dtype, options.device};
  const auto make = [&](const Shape& shape) { return Parameter(init::xavier_uniform_(empty(shape, here))); };
  const std::int64_t kdim = options.kdim.value_or(embed_dim), vdim = options.vdim.value_or(embed_dim);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = make({3 * embed_dim, embed_dim});
  } else {
    q_proj_weight = make({embed_dim, embed_dim}), k_proj_weight = make({embed_dim, kdim}),
    v_proj_weight = make({embed_dim, vdim});
  }
  if (!options.bias) return;
  in_proj_bias = Parameter(zeros({3 * embed_dim}, here));
  init::zeros_(out_proj.bias);
}

std::vector<Tensor> MultiheadAttention::project(const Tensor& query, const Tensor& key, const Tensor& value) const {
  const bool is_packed = in_proj_weight.defined();
  const std::int64_t width = out_proj.weight.size(0);
  const Shape features = {width, is_packed ? width : k_proj_weight.size(1), is_packed ? width : v_proj_weight.size(1)};
  const int batch_axis = batch_first_ ? 0 : 1;
  if (query.dim() < 2 || query.dim() > 3 || key.dim() != query.dim() || value.dim() != query.dim() ||
      Shape{query.size(-1), key.size(-1), value.size(-1)} != features ||
      without_axis(key.shape(), key.dim() - 1) != without_axis(value.shape(), key.dim() - 1) ||
      (query.dim() == 3 && query.size(batch_axis) != key.size(batch_axis))) {
    fail("MultiheadAttention: query, key and value must be [{}, features] with features of {}, got {}, {} and {}{}",
         batch_first_ ? "batch, length" : "length, batch", features, query.shape(), key.shape(), value.shape(),
         batch_first_ ? "" : "; see batch_first");
  }
  // Self-attention takes one product.
  if (is_packed && query.is_same(key) && key.is_same(value))
    return chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1);
  const auto weights =
      is_packed ? chunk(in_proj_weight, 3) : std::vector<Tensor>{q_proj_weight, k_proj_weight, v_proj_weight};
  const auto biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : std::vector<Tensor>(3);
  return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
          linear(value, weights[2], biases[2])};
}

std::tuple<Tensor, Tensor> MultiheadAttention::run(const Tensor& query, const Tensor& key, const Tensor& value,
                                                   const AttentionMasks& masks, bool gives_weights) const {
  const ModuleScope scope(*this);
  std::vector<Tensor> parts = project(query, key, value);
  // From the input's layout with the heads split off to [batch, heads, length, features], and back.
  const bool is_batch_first = batch_first_ || query.dim() == 2;
  for (Tensor& x : parts) {
    x = unflatten(query.dim() == 2 ? unsqueeze(x, 0) : x, -1, {heads_, -1});
    x = permute(x, is_batch_first ? Shape{0, 2, 1, 3} : Shape{1, 2, 0, 3});
  }
  const Tensor offsets = joined_masks(masks, query, with_size(parts[0].shape(), 3, parts[1].size(2)));
  TensorPair attended;
  {
    const Autocast off(DType::f32);
    const AttentionOptions options = {offsets, is_training() ? dropout_ : 0, masks.is_causal};
    attended = gives_weights ? attend(parts[0], parts[1], parts[2], options)
                             : TensorPair(attend_in_blocks(parts[0], parts[1], parts[2], options), {});
  }
  const Tensor merged = permute(attended.first, is_batch_first ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3});
  return {out_proj(reshape(merged, query.shape())), attended.second};
}

std::tuple<Tensor, Tensor> MultiheadAttention::with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                                                            const AttentionMasks& masks,
                                                            bool average_attn_weights) const {
  auto [output, weights] = run(query, key, value, masks, true);
  if (average_attn_weights) weights = mean(weights, 1);
  return {output, query.dim() == 2 ? squeeze(weights, 0) : weights};
}

void MultiheadAttention::members(Members& member) {
  member("in_proj_weight", in_proj_weight);
  member("q_proj_weight", q_proj_weight);
  member("k_proj_weight", k_proj_weight);
  member("v_proj_weight", v_proj_weight);
  member("in_proj_bias", in_proj_bias);
  member("out_proj", out_proj);
}

std::string MultiheadAttention::describe() const {
  return fmt::format("MultiheadAttention({}, {}{})", out_proj.weight.size(0), heads_,
                     batch_first_ ? ", batch_first" : "");
}

}  // namespace sheaf::nn
