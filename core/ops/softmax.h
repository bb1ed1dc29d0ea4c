#pragma once

#include "core/autograd/node.h"

namespace sheaf::detail {

/// For a rule that has saved the softmax of its first input, and not that input: the same, with its history.
Tensor chances_of_input(const Backward& pass, const Tensor& chances, int axis);

}  // namespace sheaf::detail
