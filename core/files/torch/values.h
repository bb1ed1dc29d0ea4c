#pragma once

#include "core/files/torch/arrays.h"

namespace sheaf::detail {

/// What a pickle holds, as data. A module becomes its state dict, and what is not data a string that says what it was.
Value value_of(const Pickle& pickle, PickledArrays& arrays);

}  // namespace sheaf::detail
