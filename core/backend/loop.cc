#include "core/backend/loop.h"

#include <algorithm>

#include "core/kernels/convert.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

Loop::Loop(Device where, const Shape& sizes) : device(where), rank(sizes.size()) {
  for (int axis = 0; axis < rank; ++axis) numel *= shape[axis] = sizes[axis];
}

void Loop::add(const TensorImpl& tensor) {
  LoopOperand& operand = operands[count++];
  operand.data = tensor.data;
  operand.dtype = tensor.dtype;
  const int missing = rank - tensor.shape.size();
  for (int axis = 0; axis < rank; ++axis) {
    const int own = axis - missing;
    operand.strides[axis] = own < 0 || tensor.shape[own] == 1 ? 0 : tensor.strides[own];
  }
}

void Loop::add(Scalar immediate) {
  LoopOperand& operand = operands[count++];
  operand.data = nullptr;
  operand.dtype = immediate.dtype();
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

}  // namespace sheaf::detail
