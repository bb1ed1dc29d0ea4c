#pragma once

// ONNX has no views. These work out from a view's strides which ops would cut it from the whole.

#include "core/ops/views.h"
#include "nn/onnx/save/sketch.h"

namespace sheaf::detail {

/// A contiguous tensor.
struct Whole {
  Wire wire;
  Shape shape;
};

Wire read_part(const Whole& whole, const Layout& part);

/// The offset of each element of `part`.
Wire offsets_of(Sketch& sketch, const Layout& part);

/// `whole`, flattened, with `values` written or added at `offsets`. Those two have the shape `shape`.
Whole scattered(const Whole& whole, Wire offsets, Wire values, const Shape& shape, bool adds = false);

}  // namespace sheaf::detail
