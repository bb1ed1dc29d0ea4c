#include "sheaf/dtype.h"

#include <algorithm>
#include <ostream>

namespace sheaf {

DType promote_types(DType a, DType b) {
  // The enumerators are in order of promotion, except that neither half type holds the other.
  const auto [lower, higher] = std::minmax(a, b);
  return lower == DType::f16 && higher == DType::bf16 ? DType::f32 : higher;
}

std::string to_string(DType dtype) {
  constexpr const char* names[] = {"bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return names[static_cast<int>(dtype)];
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace sheaf
