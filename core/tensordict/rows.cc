#include "core/tensordict/rows.h"

#include "core/autograd/node.h"
#include "core/ops/row_copier.h"
#include "core/ops/selection.h"
#include "core/ops/tap.h"
#include "core/ops/views.h"
#include "core/tensordict/batch.h"

namespace sheaf::detail {
namespace {

struct LeafPair {
  const TensorImpl *target, *source;
  Rows rows;
};

bool is_row_of(const Shape& row, const Shape& whole) { return row.size() + 1 == whole.size() && ends_with(whole, row); }

bool pair_leaves(const TensorDict& td, const TensorDict& values, PoolVector<LeafPair>& pairs) {
  const auto pair_up = [&](const Item& own, const Item& given) {
    if (!is_same_name(own.key, given.key)) return false;
    if (own.value.is<TensorDict>() && given.value.is<TensorDict>())
      return pair_leaves(*own.value.get_if<TensorDict>(), *given.value.get_if<TensorDict>(), pairs);
    const Tensor *to = own.value.get_if<Tensor>(), *from = given.value.get_if<Tensor>();
    if (to == nullptr || from == nullptr || wants_grad(*to, *from)) return false;
    const TensorImpl &target = impl(*to), &source = impl(*from);
    // Nothing else can see an exclusive target, so the copies cannot get in each other's way.
    const bool fits = is_exclusive(target) && !target.views_history && !target.storage->is_read_only &&
                      &target != &source && target.dtype == source.dtype && target.device == source.device &&
                      is_row_of(source.shape, target.shape);
    const std::optional<Rows> rows = Rows::of(source, source.is_contiguous ? 0 : 1);
    if (fits && rows) pairs.push_back({&target, &source, *rows});
    return fits && rows;
  };
  const Dict &own = entries_of(td), &given = entries_of(values);
  return is_row_of(ValueAccess::batch_size(values), ValueAccess::batch_size(td)) &&
         std::equal(own.begin(), own.end(), given.begin(), given.end(), pair_up);
}

}  // namespace

TensorDict slice_rows(const TensorDict& td, const Slice& rows) {
  const Steps range("index", rows, ValueAccess::batch_size(td)[0]);
  return rebatch(td, 1, {range.length}, [&](const Tensor& x) {
    return wants_grad(x) ? x[rows] : alias_along(impl(x), 0, range.start, range.length, range.step);
  });
}

TensorDict take_rows(const TensorDict& td, const Tensor& rows) {
  const std::int64_t size = ValueAccess::batch_size(td)[0];
  check_positions("index", rows, size, 0);
  Tensor positions = rows;
  const auto positions_for = [&](const Tensor& x) -> const Tensor& {
    if (positions.device() != x.device()) {
      positions = to(rows, x.device());
      check_positions("index", positions, size, 0);
    }
    return positions;
  };
  const auto take_now = [&](const Tensor& x) { return x[positions_for(x)]; };
  RowCopier copier("index");
  TensorDict taken = rebatch(td, 1, impl(rows).shape, take_now, [&](const Tensor& x) {
    const TensorImpl& from = impl(x);
    const std::optional<Rows> source = Rows::of(from, 1);
    if (!source || wants_grad(x) || is_tapped()) return take_now(x);
    copier.choose(positions_for(x), size);
    Tensor result = allocate(with_front(from.shape, 1, impl(rows).shape), from.dtype, from.device);
    copier.add(from.device,
               {address_of(result), from.address(), source->bytes, source->step, impl(rows).numel, source->bytes});
    return result;
  });
  copier.flush();
  return taken;
}

bool put_row(const TensorDict& td, std::int64_t position, const TensorDict& values) {
  PoolVector<LeafPair> pairs;
  pairs.reserve(16);
  if (is_tapped() || !pair_leaves(td, values, pairs)) return false;
  const std::int64_t row = wrap_position("set_at", position, ValueAccess::batch_size(td)[0], 0);
  RowCopier copier("set_at");
  for (const auto& [target, source, rows] : pairs) {
    copier.add(target->device, {target->address(row * source->numel), source->address(), rows.bytes, rows.step,
                                rows.count, rows.bytes});
  }
  copier.flush();
  return true;
}

}  // namespace sheaf::detail
