#pragma once

// A .npy array starts with a mark, a version, the length of its header, and that header: a Python dict, as text.

#include "core/files/array.h"

namespace sheaf::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  /// Its type is null for an array of strings.
  StoredArray array;
  /// Every string takes this many characters, of 4 bytes each for `str` and 1 for `bytes`.
  std::size_t string_length = 0, character_size = 0;
  /// The bytes before the data, and those of the data.
  std::uint64_t size = 0, data_size = 0;
  /// An array of objects, whose data is a pickle of unknown size.
  bool is_pickle = false;
};

/// Checks that the header and its data fit in the `available` bytes of `stream`, which it leaves at the data.
NpyHeader read_npy_header(const ByteStream& stream, std::uint64_t available);

/// Completes a header that has its shape. `name` is as in "<f4": the byte order, the kind and the size.
void set_npy_type(NpyHeader& header, std::string_view name);

/// A tensor, a string or a List of strings.
Value read_npy_data(const NpyHeader& header, const ByteStream& stream, Device device);

}  // namespace sheaf::detail
