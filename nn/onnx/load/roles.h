#pragma once

#include "core/files/onnx/model.h"

namespace sheaf::detail {

/// From the most free to the least.
enum class Role : std::uint8_t { parameter, buffer, constant };

/// What each initializer is for. A file does not say, so this goes by its values and by where it is used.
std::map<std::string_view, Role> roles_in(const OnnxGraph& graph);

}  // namespace sheaf::detail
