#include "core/files/numpy/npy.h"

#include <cstring>

#include "core/files/formats.h"

namespace sheaf::detail {
namespace {

void append_utf8(std::string& text, std::uint32_t code) {
  if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) fail("a string has {:#x}, which is not a character", code);
  constexpr std::uint32_t first_byte[] = {0, 0xc0, 0xe0, 0xf0};
  int more = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
  text += static_cast<char>(first_byte[more] | code >> 6 * more);
  while (more-- > 0) text += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

std::string read_string(const NpyHeader& header, const ByteStream& stream) {
  std::string stored(header.string_length * header.character_size, '\0'), text;
  stream(stored.data(), stored.size());
  if (header.character_size == 1) {
    text = std::move(stored);
  } else {
    for (std::size_t i = 0; i < header.string_length; ++i) {
      std::uint32_t code = 0;
      std::memcpy(&code, stored.data() + i * sizeof code, sizeof code);
      append_utf8(text, header.array.is_big_endian ? __builtin_bswap32(code) : code);
    }
  }
  text.erase(text.find_last_not_of('\0') + 1);  // The padding.
  return text;
}

[[noreturn]] void refuse_objects(const Shape& shape) {
  // One with no axes is what numpy.save makes of a dict.
  fail(
      "it has a pickled object array, which only Python can read; leave out what is ragged or not numbers, and convert "
      "the rest with: {}",
      shape.empty() ? "numpy.savez(NEW_PATH, **numpy.load(PATH, allow_pickle=True).item())"
                    : "numpy.save(NEW_PATH, numpy.load(PATH, allow_pickle=True).tolist())");
}

}  // namespace

Value read_npy_data(const NpyHeader& header, const ByteStream& stream, Device device) {
  if (header.array.type != nullptr) return read_array(header.array, stream, device);
  if (header.array.shape.empty()) return read_string(header, stream);
  List strings;
  strings.reserve(static_cast<std::size_t>(header.array.shape[0]));
  for (std::int64_t i = 0; i < header.array.shape[0]; ++i) strings.push_back(read_string(header, stream));
  return strings;
}

// numpy.save on an open file adds one array after another. They get the names that numpy.savez would give them.
TensorDict load_npy(const InputFile& file, const LoadOptions& options) {
  const ArraySource source(file, options);
  TensorDict td;
  for (std::uint64_t offset = 0, number = 0; offset < file.size(); ++number) {
    const ByteStream stream = stream_from(file, offset);
    char first = 0;
    file.read(offset, &first, 1);
    if (first != npy_magic[0]) fail("it has {} stray bytes after its last array", file.size() - offset);
    const NpyHeader header = read_npy_header(stream, file.size() - offset);
    if (header.is_pickle) refuse_objects(header.array.shape);
    td.set(fmt::format("arr_{}", number), header.array.type != nullptr
                                              ? Value(source.at(offset + header.size, header.array))
                                              : read_npy_data(header, stream, options.device));
    offset += header.size + header.data_size;
  }
  return td;
}

}  // namespace sheaf::detail
