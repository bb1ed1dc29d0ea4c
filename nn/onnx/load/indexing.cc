// ONNX's ops that read or write some of a tensor's elements.

#include <algorithm>

#include "core/ops/subscript.h"
#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

Tensor sliced(const NodeCall& x) {
  const IntegerList starts = x.integers("starts", 1), ends = x.integers("ends", 2), axes = x.integers("axes", 3),
                    steps = x.integers(4);
  for (const IntegerList* list : {&ends, &axes, &steps}) {
    if (list->size() != starts.size() && (list == &ends || !list->empty())) fail("its lists differ in length");
  }
  Tensor result = x[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = wrap_dim("axes", axes.empty() ? static_cast<std::int64_t>(i) : axes[i], result.dim());
    const std::int64_t step = steps.empty() ? 1 : steps[i], size = result.size(axis);
    // Backwards is forwards in the mirror image, where a start before the first position still takes that one.
    const auto mirrored = [&](std::int64_t bound, std::int64_t lowest) {
      return size - 1 - std::min(std::max(bound < 0 ? bound + size : bound, lowest), size - 1);
    };
    result = step >= 0 ? slice(result, axis, {starts[i], ends[i], step})
                       : slice(flip(result, axis), axis,
                               {mirrored(starts[i], 0), mirrored(ends[i], -1), -std::max(step, -INT64_MAX)});
  }
  return result;
}

Tensor gathered(const NodeCall& x) {
  const int axis = x.axis(0);
  if (x.is_known(1) && x.shape_of(1).empty()) return select(x[0], axis, x.integer(1));
  PoolVector<Index> indices(static_cast<std::size_t>(axis), Slice());
  indices.emplace_back(x[1]);
  return index(x[0], indices);
}

/// The last axis of `places` has a coordinate for each axis of the data after the first `shared`, which the two have
/// in common.
PoolVector<Index> coordinates_in(const Tensor& places, std::int64_t shared) {
  PoolVector<Index> indices;
  if (shared < 0 || shared >= places.dim()) fail("batch_dims is {}, for indices of shape {}", shared, places.shape());
  if (places.size(-1) > max_rank) fail("its indices, of shape {}, have too many coordinates", places.shape());
  for (int axis = 0; axis < shared; ++axis) {
    Tensor positions = arange(places.size(axis), {.device = places.device()});
    while (positions.dim() < places.dim() - 1 - axis) positions = unsqueeze(positions, -1);
    indices.emplace_back(positions);
  }
  for (int i = 0; i < places.size(-1); ++i) indices.emplace_back(select(places, -1, i));
  return indices;
}

/// Combines each element of `data` with all the `updates` that have its offset. Sorted by offset, those lie side by
/// side, and each round doubles how many of them an update has taken in.
Tensor combine_at(const Tensor& data, const Tensor& offsets, const Tensor& updates, decltype(&mul) combine) {
  if (offsets.numel() == 0) return data;
  const auto [sorted, order] = sort(flatten(offsets));
  const Tensor own = arange(sorted.numel(), sorted.options()), all = arange(data.numel(), sorted.options());
  Tensor totals = flatten(updates)[order];
  for (std::int64_t reach = 1; reach < own.numel(); reach *= 2) {
    const Tensor earlier = clamp_min(own - reach, 0);
    totals = where((own >= reach) & (sorted[earlier] == sorted), combine(totals, totals[earlier]), totals);
  }
  const Tensor last = clamp_min(searchsorted(sorted, all, {.right = true}) - 1, 0), flat = flatten(data);
  return reshape(where(sorted[last] == all, combine(flat, totals[last]), flat), data.shape());
}

/// `read(x)` takes the elements of `x` that the node names, and `write(x, values, adds)` gives a copy with others
/// there.
Tensor scattered_by(const NodeCall& x, const auto& read, const auto& write) {
  const std::string_view how = x.text("reduction", "none");
  if (how == "none" || how == "add") return write(x[0], x[2], how == "add");
  if (how == "mean") {
    const bool is_real = is_floating_point(x[0].dtype());
    const DType wide = is_real ? DType::f64 : DType::i64;
    const Tensor sums = write(to(x[0], wide), to(x[2], wide), true),
                 counts = write(ones_like(sums), ones_like(x[2], {wide}), true);
    return to(is_real ? sums / counts : floor_divide(sums, counts), x[0].dtype());
  }
  if (how != "mul" && how != "max" && how != "min") fail(R"(sheaf lacks the reduction "{}")", how);
  const Tensor offsets = read(view(arange(x[0].numel(), {.device = x[0].device()}), x[0].shape()));
  return combine_at(x[0], offsets, expand(x[2], offsets.shape()),
                    how == "mul" ? mul : (how == "max" ? maximum : minimum));
}

Tensor scattered_along_axis(const NodeCall& x) {
  const int axis = x.axis(0);
  const auto write = [&](const Tensor& data, const Tensor& values, bool adds) {
    return adds ? scatter_add(data, axis, x[1], values) : scatter(data, axis, x[1], values);
  };
  return scattered_by(
      x, [&](const Tensor& data) { return gather(data, axis, x[1]); }, write);
}

Tensor scattered_by_coordinates(const NodeCall& x) {
  const PoolVector<Index> places = coordinates_in(x[1], 0);
  const auto write = [&](const Tensor& data, const Tensor& values, bool adds) {
    return put_indexed(clone(data), places, values, adds);
  };
  return scattered_by(
      x, [&](const Tensor& data) { return index(data, places); }, write);
}

Tensor one_hot_of(const NodeCall& x) {
  const std::int64_t depth = x.integer(1);
  const int axis = wrap_dim("axis", x.integer("axis", -1), x[0].dim() + 1);
  const Tensor classes = unsqueeze(to(x[0], DType::i64), axis);
  Tensor positions = arange(depth, {.device = x.device});
  while (positions.dim() < classes.dim() - axis) positions = unsqueeze(positions, -1);
  return where(where(classes < 0, classes + depth, classes) == positions, x[2][1], x[2][0]);
}

constexpr Operator indexing[] = {
    {"Slice", sliced},
    {"Gather", gathered},
    {"GatherElements", SHEAF_OP(gather(x[0], x.axis(0), x[1]))},
    {"GatherND", SHEAF_OP(index(x[0], coordinates_in(x[1], x.integer("batch_dims", 0))))},
    {"Scatter", scattered_along_axis},
    {"ScatterElements", scattered_along_axis},
    {"ScatterND", scattered_by_coordinates},
    {"OneHot", one_hot_of},
};

}  // namespace

std::span<const Operator> indexing_operators() { return indexing; }

}  // namespace sheaf::detail
