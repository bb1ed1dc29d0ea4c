#pragma once

#include "sheaf/nn/module.h"

namespace sheaf::nn {

struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient.
  std::optional<std::int64_t> padding_idx = {};
  Device device = {};
  DType dtype = DType::f32;
};

/// A table of vectors, which start standard normal.
class Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});

  /// The rows at `positions`, as [..., embedding_dim]. A negative position is out of range.
  Tensor operator()(const Tensor& positions) const;
  void members(Members& member) override { member("weight", weight); }
  std::string describe() const override;

  Parameter weight;

 private:
  std::optional<std::int64_t> padding_;
};

}  // namespace sheaf::nn
