#pragma once

// Help for messages about a name that is not there.

#include <string>
#include <string_view>
#include <vector>

#include "sheaf/key.h"

namespace sheaf::detail {

/// As in `"a", "b"`. A long list is cut short.
std::string quoted_list(const std::vector<std::string>& names);
std::string quoted_list(const Keys& keys);

/// ` (did you mean "x"?)` if one of `known` is close to `name`, else nothing.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);

std::vector<std::string> paths_of(const Keys& keys);

/// A copy that lasts for ever, for a node that names its op or its module by a plain pointer.
const char* interned(const std::string& name);

}  // namespace sheaf::detail
