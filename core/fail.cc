#include "core/fail.h"

namespace sheaf::detail {

void throw_formatted(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

}  // namespace sheaf::detail
