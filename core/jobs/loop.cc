#include "core/jobs/loop.h"

#include <algorithm>
#include <utility>

#include "core/kernels/convert.h"

namespace sheaf::detail {

Loop::Loop(Device where, const Shape& sizes) : device(where), rank(sizes.size()) {
  for (int axis = 0; axis < rank; ++axis) numel *= shape[axis] = sizes[axis];
}

void Loop::add(const Address& tensor, DType dtype, const Shape& strides) {
  add_line(tensor, dtype);
  const Shape& sizes = *tensor.shape;
  for (int axis = 0, own = sizes.size() - rank; axis < rank; ++axis, ++own)
    operands[count - 1].strides[axis] = own < 0 || sizes[own] == 1 ? 0 : strides[own];
}

void Loop::add(Scalar immediate) {
  add_line({}, immediate.dtype());
  LoopOperand& operand = operands[count - 1];
  operand.real = immediate.as<double>();
  operand.integer = operand.dtype == DType::f64 ? convert<std::int64_t>(operand.real) : immediate.as<std::int64_t>();
  std::fill_n(operand.strides, max_rank, 0);
}

void Loop::simplify() {
  int kept = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1) continue;
    bool merges = kept > 0;
    for (int i = 0; merges && i < count; ++i) {
      merges = operands[i].strides[kept - 1] == operands[i].strides[axis] * shape[axis];
    }
    if (merges) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (int i = 0; i < count; ++i) operands[i].strides[kept - 1] = operands[i].strides[axis];
  }
  if (kept == 0) {
    shape[kept++] = 1;
    for (int i = 0; i < count; ++i) operands[i].strides[0] = operands[i].data != nullptr ? 1 : 0;
  }
  rank = kept;
}

void Loop::simplify_around(int axis) {
  std::int64_t strides[max_operands];
  for (int i = 0; i < count; ++i) strides[i] = operands[i].strides[axis];
  const std::int64_t length = std::exchange(shape[axis], 1);
  simplify();
  for (int i = 0; i < count; ++i) operands[i].strides[rank] = strides[i];
  shape[rank++] = length;
}

void Loop::swap_axes(int a, int b) {
  std::swap(shape[a], shape[b]);
  for (int i = 0; i < count; ++i) std::swap(operands[i].strides[a], operands[i].strides[b]);
}

}  // namespace sheaf::detail
