#pragma once

#include <tuple>

#include "sheaf/nn/linear.h"

namespace sheaf::nn {

struct MultiheadOptions {
  double dropout = 0;
  bool bias = true;
  /// The features of keys and of values, if they are not `embed_dim`.
  std::optional<std::int64_t> kdim = {}, vdim = {};
  /// Sequences are [batch, length, features], not [length, batch, features].
  bool batch_first = false;
  Device device = {};
  DType dtype = DType::f32;
};

/// As in PyTorch's layer, and unlike in `scaled_dot_product_attention`, true means that a key is hidden. A real mask is
/// added to the scores.
struct AttentionMasks {
  /// [batch, keys].
  Tensor key_padding_mask = {};
  /// [queries, keys] or [batch * heads, queries, keys].
  Tensor attn_mask = {};
  /// Hides the later keys from each query, with or without `attn_mask`.
  bool is_causal = false;
};

/// PyTorch's layer. The batch axis may be left out. A query whose keys are all hidden attends to nothing.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadOptions& options = {});

  /// The output alone.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}) const {
    return std::get<0>(run(query, key, value, masks, false));
  }
  template <std::convertible_to<Tensor> Mask>
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value, const Mask& key_padding_mask) const {
    return (*this)(query, key, value, AttentionMasks{key_padding_mask});
  }

  /// The output, and the weights: [batch, queries, keys] on average, or else [batch, heads, queries, keys].
  std::tuple<Tensor, Tensor> with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                                          const AttentionMasks& masks = {}, bool average_attn_weights = true) const;

  void members(Members& member) override;
  std::string describe() const override;

  /// The first holds all three projections, unless `kdim` or `vdim` calls for the next three.
  Parameter in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias;
  Linear out_proj;

 private:
  std::tuple<Tensor, Tensor> run(const Tensor& query, const Tensor& key, const Tensor& value,
                                 const AttentionMasks& masks, bool gives_weights) const;
  std::vector<Tensor> project(const Tensor& query, const Tensor& key, const Tensor& value) const;

  std::int64_t heads_;
  double dropout_;
  bool batch_first_;
};

}  // namespace sheaf::nn
