#include "core/tensordict/overlap.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "core/jobs/backend.h"
#include "core/ops/checks.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// Not the tensors inside other entries, which are never written in place.
void list_leaves(const TensorDict& td, PoolVector<const TensorImpl*>& leaves) {
  for (const Item& item : entries_of(td)) {
    if (const auto* child = item.value.get_if<TensorDict>()) list_leaves(*child, leaves);
    if (const auto* x = item.value.get_if<Tensor>(); x != nullptr && impl(*x).numel > 0) leaves.push_back(&impl(*x));
  }
}

}  // namespace

Footprint::Footprint(const TensorDict& td) {
  PoolVector<const TensorImpl*> leaves;
  list_leaves(td, leaves);
  std::ranges::sort(leaves, {}, &TensorImpl::data);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (i > 0 && has_same_elements(*leaves[i], *leaves[i - 1])) {
      has_ties = true;
      continue;
    }
    const void* reach = i > 0 ? extents_.back().second : nullptr;
    has_overlaps |= leaves[i]->data < reach;
    extents_.emplace_back(leaves[i]->data, std::max(reach, end_of(*leaves[i])));
  }
}

Tensor Footprint::safe(const Tensor& source) const {
  const TensorImpl& x = impl(source);
  if (x.numel == 0) return source;
  const auto beyond =
      std::ranges::partition_point(extents_, [end = end_of(x)](const auto& own) { return own.first < end; });
  return beyond != extents_.begin() && beyond[-1].second > x.data ? clone(source) : source;
}

TensorDict Footprint::safe(const TensorDict& source) const {
  Dict entries = ValueAccess::transform(entries_of(source), [&](const Item& item) -> Value {
    if (const auto* child = item.value.get_if<TensorDict>()) return safe(*child);
    return item.value.is<Tensor>() ? Value(safe(*item.value.get_if<Tensor>())) : item.value;
  });
  return ValueAccess::make(std::move(entries), source.batch_size());
}

void require_ties_agree(const char* op, const TensorDict& td, const TensorDict& values) {
  // A graph cannot compare.
  if (is_capturing()) return;
  struct Given {
    const TensorImpl* target;
    const Item* item;
  };
  const std::vector<Item> items = values.items(all_leaves);
  std::unordered_multimap<const void*, Given> seen;
  for (const Item& item : items) {
    const Value* entry = find_entry(td, item.key);
    if (entry == nullptr || !entry->is<Tensor>() || !item.value.is<Tensor>()) continue;
    const TensorImpl& target = impl(*entry->get_if<Tensor>());
    const auto [first, last] = seen.equal_range(target.data);
    const auto tie =
        std::find_if(first, last, [&](const auto& old) { return has_same_elements(*old.second.target, target); });
    if (tie == last) {
      seen.emplace(target.data, Given{&target, &item});
      continue;
    }
    const Tensor &a = *tie->second.item->value.get_if<Tensor>(), &b = *item.value.get_if<Tensor>();
    // Shapes that differ are the caller's to refuse.
    if (has_same_elements(impl(a), impl(b)) || a.shape() != b.shape()) continue;
    const Tensor x = to(detach(a), target.dtype), y = to(detach(b), a.device(), target.dtype);
    if (!all((x == y) | (isnan(x) & isnan(y))).item<bool>()) {
      fail(R"({}: "{}" and "{}" are one tensor, but are given different values; untie them with clone(), or give one)",
           op, tie->second.item->key, item.key);
    }
  }
}

}  // namespace sheaf::detail
