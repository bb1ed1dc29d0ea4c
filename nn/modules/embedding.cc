#include "sheaf/nn/embedding.h"

#include "core/base/axes.h"
#include "core/ops/selection.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(init::normal_(empty({num_embeddings, embedding_dim}, {options.dtype, options.device}))) {
  if (!options.padding_idx) return;
  padding_ = detail::wrap_position("Embedding", *options.padding_idx, num_embeddings, 0);
  weight.detach()[*padding_].zero_();
}

Tensor Embedding::operator()(const Tensor& positions) const {
  const detail::ModuleScope scope(*this);
  const Tensor rows = weight[detail::without_wrapping("Embedding", positions, weight.size(0))];
  if (!padding_ || !rows.requires_grad()) return rows;
  return where(unsqueeze(positions == *padding_, -1).to(rows.device()), rows.detach(), rows);
}

std::string Embedding::describe() const { return fmt::format("Embedding({}, {})", weight.size(0), weight.size(1)); }

}  // namespace sheaf::nn
