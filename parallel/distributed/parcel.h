#pragma once

#include <string>

#include "sheaf/value.h"

namespace sheaf::detail {

/// A Value, taken apart to travel: its tensors, and a text with all the rest.
class Parcel {
 public:
  /// With detached, contiguous copies of the tensors.
  static Parcel pack(const Value& value);
  /// From another rank's text. The tensors have their shapes and types but no memory of their own, and those that were
  /// on a GPU are on `gpu`.
  static Parcel outline(const std::string& text, Device gpu);

  std::string text() const;
  Value unpack() const;

  /// By name, in an order that does not depend on that of any keys.
  Dict tensors;

 private:
  std::string structure_;
};

}  // namespace sheaf::detail
