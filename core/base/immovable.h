#pragma once

namespace sheaf::detail {

/// The base of a class that can be neither copied nor moved, such as a scope.
struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

}  // namespace sheaf::detail
