#pragma once

#include "sheaf/tensor.h"

namespace sheaf {

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. A bool one is true where a query may look, and a real one is added to the
  /// scores.
  Tensor attn_mask = {};
  double dropout_p = 0;
  /// Query `i` may look at keys 0 to `i`. It adds to any mask.
  bool is_causal = false;
  /// By default 1 / sqrt(features).
  std::optional<double> scale = {};
  /// Lets several heads of queries, along axis -3, share each head of keys and values.
  bool enable_gqa = false;
};

/// `softmax(query @ key.T * scale) @ value`, for [..., queries, features], [..., keys, features] and [..., keys,
/// width]. A query that may look at no key gets zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});
void scaled_dot_product_attention(auto, auto, auto, std::same_as<Tensor> auto, auto...) = delete;  // {.attn_mask = m}

}  // namespace sheaf
