#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "core/files/numpy/npy.h"

namespace sheaf::detail {
namespace {

/// NumPy's own limit.
constexpr std::uint32_t largest_npy_header = 10'000;
/// A string in a List takes a hundred times the memory that a short one does in a file.
constexpr std::uint64_t most_strings = 10'000'000;

/// Reads the few Python literals that a header holds. None of them nests.
class Literals {
 public:
  explicit Literals(std::string_view text) : text_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(fmt::format(R"("{}")", token));
  }

  void expect_end() {
    skip_spaces();
    if (at_ != text_.size()) refuse("its end");
  }

  /// Calls `element` for each of a list with commas, up to `close`.
  template <class Element>
  void elements(std::string_view close, const Element& element) {
    while (!take(close)) {
      element();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    if (!take("'") && !take("\"")) refuse("a string");
    const auto rest = text_.substr(at_);
    const auto* end =
        std::find_if(rest.begin(), rest.end(), [&](char c) { return c == text_[at_ - 1] || c < ' ' || c > '~'; });
    const std::string_view quote = text_.substr(at_ - 1, 1), contents(rest.begin(), end);
    at_ += contents.size();
    expect(quote);
    return contents;
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) refuse("True or False");
    return false;
  }

  Shape shape() {
    Shape shape;
    expect("(");
    elements(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), size);
      if (error != std::errc{} || size < 0) refuse("a size");
      at_ = static_cast<std::size_t>(end - text_.data());
      take("L");  // Python 2's long integers.
      shape.push_back(size);
    });
    return shape;
  }

 private:
  void skip_spaces() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("its header is damaged: at its byte {}, expected {}", at_, wanted);
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

NpyHeader parse(std::string_view text) {
  std::optional<std::string_view> type;
  std::optional<bool> is_column_major;
  std::optional<Shape> shape;
  Literals literals(text);
  literals.expect("{");
  literals.elements("}", [&] {
    const std::string_view key = literals.string();
    literals.expect(":");
    if (key == "descr" && !type) {
      if (literals.take("["))
        fail(
            "it has an array of records; save its fields with: numpy.savez(NEW_PATH, **{{k: array[k] for k in "
            "array.dtype.names}})");
      type = literals.string();
    } else if (key == "fortran_order" && !is_column_major) {
      is_column_major = literals.boolean();
    } else if (key == "shape" && !shape) {
      shape = literals.shape();
    } else {
      fail(R"(its header has an unknown or repeated key, "{}")", key.substr(0, 40));
    }
  });
  literals.expect_end();
  if (!type || !is_column_major || !shape) fail("its header needs a descr, a fortran_order and a shape");
  NpyHeader header = {{.shape = *shape, .is_column_major = *is_column_major}};
  set_npy_type(header, *type);
  return header;
}

}  // namespace

void set_npy_type(NpyHeader& header, std::string_view name) {
  const std::string_view code = name.substr(name.find_first_of("<>|=") == 0 ? 1 : 0);
  const Shape& shape = header.array.shape;
  const auto count = static_cast<std::uint64_t>(shape.numel());
  header.array.is_big_endian = name.starts_with('>');
  header.is_pickle = code.starts_with('O');
  if (header.is_pickle) return;
  if (code.starts_with('U') || code.starts_with('S')) {
    std::uint32_t length = 0;
    const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), length);
    if (error != std::errc{} || end != code.data() + code.size() || length == 0) fail(R"("{}" is not a type)", name);
    if (shape.size() > 1) fail("an array of strings may have one axis, got {}; flatten it before saving it", shape);
    if (count > most_strings)
      fail("an array has {} strings, over the limit of {}; keep bulk data as numbers", count, most_strings);
    header.string_length = length;
    header.character_size = code[0] == 'U' ? 4 : 1;
    header.data_size = count * length * header.character_size;
    return;
  }
  const auto types = stored_types();
  const auto type = std::find_if(types.begin(), types.end(), [&](const StoredType& t) { return t.numpy_name == code; });
  if (type == types.end())
    fail(R"(sheaf has no type for "{}"; convert the array with astype before saving it)", name.substr(0, 40));
  header.array.type = &*type;
  header.data_size = header.array.bytes();
}

NpyHeader read_npy_header(const ByteStream& stream, std::uint64_t available) {
  std::uint64_t size = 0;
  const auto next = [&](std::size_t bytes) {
    size += bytes;
    if (size > available) fail("it ends within an array's header, so it was cut short");
    std::string text(bytes, '\0');
    stream(text.data(), bytes);
    return text;
  };
  if (next(npy_magic.size()) != npy_magic) fail("it has something other than a .npy array");
  const int version = static_cast<unsigned char>(next(2)[0]);
  if (version < 1 || version > 3) fail("it has .npy version {}, and sheaf reads versions 1 to 3", version);
  std::uint32_t length = 0;
  const std::string length_bytes = next(version == 1 ? 2 : 4);
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > largest_npy_header) fail("its header has {} bytes, over the limit of {}", length, largest_npy_header);

  NpyHeader header = parse(next(length));
  header.size = size;
  if (header.data_size > available - size) {
    fail("an array of shape {} takes {} bytes but only {} are there, so it was cut short", header.array.shape,
         header.data_size, available - size);
  }
  return header;
}

}  // namespace sheaf::detail
