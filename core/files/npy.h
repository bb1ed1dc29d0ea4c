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
};

/// Checks that the header and its data fit in the `available` bytes of `stream`, which it leaves at the data.
/// `in_archive` chooses the remedy that an error suggests.
NpyHeader read_npy_header(const ByteStream& stream, std::uint64_t available, bool in_archive);

/// A tensor, a string or a List of strings.
Value read_npy_data(const NpyHeader& header, const ByteStream& stream, Device device);

}  // namespace sheaf::detail
