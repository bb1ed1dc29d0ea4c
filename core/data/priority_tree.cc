#include <cmath>

#include "core/data/blocks.h"
#include "core/jobs/submit.h"
#include "core/tensor/impl.h"
#include "sheaf/replay.h"

namespace sheaf::detail {
namespace {

/// A million weights take four levels.
constexpr std::int64_t fan_out = PickChild::fan_out, widest_top = 1024;

Tensor by_parent(const Tensor& level) { return view(level, {-1, fan_out}); }

}  // namespace

PriorityTree::PriorityTree(std::int64_t size, Device device) {
  for (bool is_top = false; !is_top; size /= fan_out) {
    size = whole_blocks(size, fan_out);
    is_top = size <= widest_top;
    sums_.push_back(zeros({size}, {DType::f64, device}));
    minima_.push_back(full({size}, INFINITY, {DType::f64, device}));
  }
}

Tensor PriorityTree::least() const { return min(minima_.back()); }

// Each sum is made afresh, so no rounding builds up.
void PriorityTree::set(const Tensor& positions, const Tensor& weights) const {
  Tensor places = positions;
  sums_[0].index_put_({places}, weights);
  minima_[0].index_put_({places}, where(weights > lowest, weights, INFINITY));
  for (std::size_t level = 1; level < sums_.size(); ++level) {
    if (places.numel() >= sums_[level].numel()) {
      const std::int64_t parents = sums_[level - 1].numel() / fan_out;
      narrow(sums_[level], 0, 0, parents).copy_(sum(by_parent(sums_[level - 1]), 1));
      narrow(minima_[level], 0, 0, parents).copy_(amin(by_parent(minima_[level - 1]), 1));
      continue;
    }
    places = floor_divide(places, fan_out);
    sums_[level].index_put_({places}, sum(by_parent(sums_[level - 1])[places], 1));
    minima_[level].index_put_({places}, amin(by_parent(minima_[level - 1])[places], 1));
  }
}

Tensor PriorityTree::draw(std::int64_t count, const std::optional<Generator>& generator) const {
  Tensor chosen = draw_positions(sums_.back(), count, generator);
  for (std::size_t level = sums_.size() - 1; level-- > 0;) {
    const Tensor shares = rand({count}, {DType::f64, chosen.device(), false, generator}), children = empty_like(chosen);
    submit(PickChild{chosen.device(), address_of(sums_[level]), address_of(chosen), address_of(shares),
                     address_of(children), sums_[level].numel() / fan_out, count});
    chosen = children;
  }
  return chosen;
}

}  // namespace sheaf::detail
