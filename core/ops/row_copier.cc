#include "core/ops/row_copier.h"

#include "core/jobs/submit.h"

namespace sheaf::detail {

std::optional<Rows> Rows::of_strided(const TensorImpl& x, int row_axes) {
  Rows rows = {1, 0, 1};
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (axis < row_axes && rows.count == 1) rows.step = x.strides[axis];
    if (x.strides[axis] != (axis < row_axes ? rows.step * rows.count : rows.bytes)) return std::nullopt;
    (axis < row_axes ? rows.count : rows.bytes) *= x.shape[axis];
  }
  const auto size = static_cast<std::int64_t>(element_size(x.dtype));
  return Rows{rows.count, rows.step * size, rows.bytes * size};
}

void RowCopier::choose(const Tensor& positions, std::int64_t size, bool scatters) {
  if (positions.is_same(positions_)) return;
  flush();
  positions_ = positions;
  size_ = size;
  scatters_ = scatters;
}

void RowCopier::start(Device device) {
  flush();
  copies_.reserve(RowCopies::most);
  device_ = device;
}

void RowCopier::flush() {
  if (copies_.empty()) return;
  submit(RowCopies{op_, device_, copies_, address_of(positions_), size_, scatters_});
  copies_.clear();
}

}  // namespace sheaf::detail
