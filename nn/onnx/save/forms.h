#pragma once

// Each of our basic ops, in a few nodes of ONNX's opset 17.

#include "core/kernels/convert.h"
#include "core/ops/tap.h"
#include "nn/onnx/save/views.h"

namespace sheaf::detail {

/// A call of a basic op that has run.
struct TracedCall {
  /// An input, in the type in which the op computes.
  Wire operator[](std::size_t input) const { return as(input, compute); }
  Wire as(std::size_t input, DType dtype) const {
    return call.inputs[input].tensor() != nullptr ? cast(inputs[input], dtype) : sketch.number(number(input), dtype);
  }
  Scalar number(std::size_t input) const { return call.inputs[input].number(); }
  Shape shape_of(std::size_t input) const {
    return inputs[input].defined() ? call.inputs[input].tensor()->shape() : Shape();
  }

  Sketch& sketch;
  const OpCall& call;
  std::vector<Wire> inputs;
  DType compute;
  Shape result;
};

/// The result, in any type. It is undefined if there is no form.
Wire form_of(const TracedCall& x);
Wire form_of(const basic::Map& map, const TracedCall& x);

}  // namespace sheaf::detail
