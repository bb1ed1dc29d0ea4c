#pragma once

// How a job names memory.

#include <cstdint>

#include "core/base/storage.h"
#include "core/kernels/portable.h"
#include "sheaf/dtype.h"
#include "sheaf/shape.h"

namespace sheaf::detail {

/// A place in a storage. It holds the address in place of an offset, since a kernel on a GPU cannot ask the storage.
/// Only a back end's own scratch memory has no storage, and an absent operand is all null.
struct Address {
  template <class T>
  SHEAF_INLINE T* as() const {
    return static_cast<T*>(data);
  }

  void* data;
  Storage* storage;
  /// That of the tensor which it came from, for messages. It lasts only as long as the call of `submit`.
  const Shape* shape;
};

/// `write` overwrites every element without reading it. `update` may read any, and may leave any as it was.
enum class Use : std::uint8_t { read, write, update };

/// Elements that a job uses. The job leaves any gaps between them alone.
struct Range {
  Use use;
  Address first;
  DType dtype;
  Shape sizes, strides;
};

}  // namespace sheaf::detail
