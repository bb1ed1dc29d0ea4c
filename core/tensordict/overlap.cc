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

Footprint::Footprint(const TensorDict& td) {
  for_each_tensor(td, [&](const Tensor& x) {
    if (impl(x).numel > 0) extents_.emplace_back(impl(x).data, end_of(impl(x)));
  });
  std::ranges::sort(extents_);
  for (std::size_t i = 1; i < extents_.size(); ++i)
    extents_[i].second = std::max(extents_[i].second, extents_[i - 1].second);
}

Tensor Footprint::safe(const Tensor& source) const {
  const TensorImpl& x = impl(source);
  if (x.numel == 0) return source;
  const auto beyond =
      std::ranges::partition_point(extents_, [end = end_of(x)](const auto& own) { return own.first < end; });
  return beyond != extents_.begin() && beyond[-1].second > x.data ? clone(source) : source;
}

TensorDict Footprint::safe(const TensorDict& source) const {
  return map_tensors(source, [&](const Tensor& x) { return safe(x); });
}

void require_ties_agree(const char* op, const TensorDict& td, const TensorDict& values) {
  // A graph cannot compare.
  if (is_capturing()) return;
  struct Given {
    const TensorImpl* target;
    const Item* item;
  };
  const std::vector<Item> items = values.items({.include_nested = true, .leaves_only = true});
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
