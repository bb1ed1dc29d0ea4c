#pragma once

#include "sheaf/borrow.h"

namespace sheaf::detail {

/// `from_blob`, for options that have a type.
Tensor borrow(const char* op, const void* data, bool is_read_only, const Shape& shape, const BlobOptions& options);

}  // namespace sheaf::detail
