#pragma once

#include "nn/optim/group.h"

namespace sheaf::detail {

/// The `state_dict()` of one of PyTorch's optimizers, laid out as ours is. It does not say its algorithm, which is
/// therefore taken from `groups`.
TensorDict from_pytorch(const TensorDict& state, std::span<const std::unique_ptr<ParameterGroup>> groups);

}  // namespace sheaf::detail
