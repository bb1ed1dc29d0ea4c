#include "sheaf/shape.h"

#include <ostream>

#include "core/base/fail.h"

namespace sheaf {

void detail::refuse_rank() { fail("Shape: a tensor has at most {} axes", max_rank); }

std::int64_t Shape::numel() const {
  // The limit leaves room for bytes and strides, and ignores sizes of 0, since strides do.
  constexpr std::int64_t most = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool is_empty = false;
  for (const std::int64_t size : *this) {
    if (size <= 0) {
      if (size < 0) detail::fail("Shape: a size cannot be negative, got {}", *this);
      is_empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > most) {
      detail::fail("Shape: {} has more than 2^56 elements", *this);
    }
  }
  return is_empty ? 0 : product;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace sheaf
