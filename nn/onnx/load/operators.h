#pragma once

// ONNX's ops, each in a few lines of ours. So a loaded graph has gradients, and runs on any device.

#include "core/ops/images/pad.h"
#include "core/ops/join.h"
#include "nn/onnx/load/node_call.h"

namespace sheaf::detail {

struct Operator {
  /// What its outputs follow from.
  enum class Needs : std::uint8_t { values, shapes, chance };

  std::string_view name;
  Tensor (*run)(const NodeCall& x);
  Needs needs = Needs::values;
};

/// The `run` of an op that is one expression.
#define SHEAF_OP(...) [](const NodeCall& x) -> Tensor { return __VA_ARGS__; }

std::span<const Operator> elementwise_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> window_operators();
std::span<const Operator> resizing_operators();
std::span<const Operator> recurrent_operators();

/// The type that ONNX gives this number. Throws if sheaf lacks it.
inline const StoredType& onnx_type(std::int64_t code) {
  const StoredType* type = type_with_onnx_code(code);
  if (type == nullptr) fail("sheaf has no type for ONNX's type number {}", code);
  return *type;
}

/// `cat` and `stack` would need a vector from the heap.
inline Tensor join_all(std::span<const Tensor> tensors, int axis, Parts parts) {
  const char* op = parts == Parts::have_axis ? "cat" : "stack";
  RowCopier copier(op);
  Tensor result = join(op, tensors, axis, parts, copier);
  copier.flush();
  return result;
}

/// A vector with its elements along axis 1 of `x`.
inline Tensor by_channel(const Tensor& values, const Tensor& x) {
  Shape shape = {-1};
  while (shape.size() < x.dim() - 1) shape.push_back(1);
  return reshape(values, shape);
}

}  // namespace sheaf::detail
