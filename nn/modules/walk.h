#pragma once

#include <functional>
#include <string>

#include "sheaf/nn/module.h"

namespace sheaf::detail {

/// Calls `visit(name, tensor, is_parameter)` for every parameter and buffer under `module`, once per name.
void walk_tensors(const nn::Module& module, const std::function<void(const std::string&, const Tensor&, bool)>& visit);

/// Calls `visit` for `module` and for each one under it.
void walk_modules(const nn::Module& module, const std::function<void(const nn::Module&)>& visit);

}  // namespace sheaf::detail
