#include "core/files/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Stored, class Wide>
void widen(const char* stored, void* out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, stored + i * sizeof value, sizeof value);
    if (std::cmp_greater(value, INT64_MAX)) fail("{} does not fit i64, the widest integer type", value);
    static_cast<Wide*>(out)[i] = static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

constexpr StoredType types[] = {
    // A file may hold any byte for true, and a bool may not.
    {"BOOL", "b1", "bool", "BoolStorage", 9, DType::boolean, 1, widen<std::uint8_t, bool>},
    {"U8", "u1", "uint8", "ByteStorage", 2, DType::u8, 1},
    {"I32", "i4", "int32", "IntStorage", 6, DType::i32, 4},
    {"I64", "i8", "int64", "LongStorage", 7, DType::i64, 8},
    {"F16", "f2", "float16", "HalfStorage", 10, DType::f16, 2},
    {"BF16", "bfloat16", "bfloat16", "BFloat16Storage", 16, DType::bf16, 2},
    {"F32", "f4", "float32", "FloatStorage", 1, DType::f32, 4},
    {"F64", "f8", "float64", "DoubleStorage", 11, DType::f64, 8},
    {"I8", "i1", "int8", "CharStorage", 3, DType::i32, 1, widen<std::int8_t, std::int32_t>},
    {"I16", "i2", "int16", "ShortStorage", 5, DType::i32, 2, widen<std::int16_t, std::int32_t>},
    {"U16", "u2", "uint16", "", 4, DType::i32, 2, widen<std::uint16_t, std::int32_t>},
    {"U32", "u4", "uint32", "", 12, DType::i64, 4, widen<std::uint32_t, std::int64_t>},
    {"U64", "u8", "uint64", "", 13, DType::i64, 8, widen<std::uint64_t, std::int64_t>},
};

bool needs_converting(const StoredArray& array) { return array.type->widen != nullptr || array.is_big_endian; }

/// Fills a contiguous CPU tensor with the next elements.
void read_elements(const StoredArray& array, const ByteStream& stream, const TensorImpl& out) {
  const std::size_t size = array.type->size;
  lend(out, Use::write);
  if (!needs_converting(array)) return stream(out.data, static_cast<std::size_t>(out.numel) * size);
  char stored[16384];
  const auto piece = static_cast<std::int64_t>(sizeof stored / size);
  for (std::int64_t start = 0; start < out.numel; start += piece) {
    const auto count = static_cast<std::size_t>(std::min(piece, out.numel - start));
    stream(stored, count * size);
    for (std::size_t i = 0; array.is_big_endian && i < count; ++i)
      std::reverse(stored + i * size, stored + (i + 1) * size);
    if (array.type->widen != nullptr) {
      array.type->widen(stored, out.at(start), count);
    } else {
      std::memcpy(out.at(start), stored, count * size);
    }
  }
}

/// Likewise for a tensor with any strides.
void read_strided(const StoredArray& array, const ByteStream& stream, const Tensor& out) {
  constexpr std::int64_t most_at_once = 1 << 20;
  if (out.is_contiguous()) return read_elements(array, stream, impl(out));
  const std::int64_t rows = out.size(0), rows_at_once = most_at_once / (out.numel() / rows);
  if (rows_at_once == 0) {
    for (std::int64_t row = 0; row < rows; ++row) read_strided(array, stream, select(out, 0, row));
    return;
  }
  for (std::int64_t row = 0; row < rows; row += rows_at_once) {
    const Tensor part = narrow(out, 0, row, std::min(rows_at_once, rows - row));
    const Tensor piece = allocate(part.shape(), part.dtype(), part.device());
    read_elements(array, stream, impl(piece));
    part.copy_(piece);
  }
}

/// A large block lies in huge pages. Filling the last one whole would add up to a quarter to the memory of a file.
void use_small_pages_at_the_end(const Storage& storage) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (storage.bytes < huge_page) return;
  char* end = static_cast<char*>(storage.data) + storage.bytes;
  const std::size_t tail = reinterpret_cast<std::uintptr_t>(end) % huge_page;
  madvise(end - tail, tail, MADV_NOHUGEPAGE);
}

Tensor with_axes_reversed(const Tensor& x) {
  Shape axes;
  for (int axis = x.dim() - 1; axis >= 0; --axis) axes.push_back(axis);
  return permute(x, axes);
}

}  // namespace

std::span<const StoredType> stored_types() { return types; }

ByteStream stream_from(const InputFile& file, std::uint64_t offset) {
  return [&file, offset](void* out, std::size_t bytes) mutable {
    file.read(std::exchange(offset, offset + bytes), out, bytes);
  };
}

ByteStream stream_from(std::string_view bytes) {
  return [bytes](void* out, std::size_t count) mutable {
    bytes.remove_prefix(bytes.copy(static_cast<char*>(out), count));
  };
}

Tensor read_array(const StoredArray& array, const ByteStream& stream, Device device) {
  const Tensor host = allocate(array.shape, array.type->dtype, device.is_cpu() ? device : Device());
  use_small_pages_at_the_end(*impl(host).storage);
  read_strided(array, stream, array.is_column_major ? with_axes_reversed(host) : host);
  return host.to(device);
}

ArraySource::ArraySource(const InputFile& file, const LoadOptions& options)
    : file_(file), device_(options.device), mapping_(options.mmap && device_.is_cpu() ? file.map() : nullptr) {}

Tensor ArraySource::at(std::uint64_t offset, const StoredArray& array) const {
  if (!mapping_ || needs_converting(array) || array.is_column_major || offset % array.type->size != 0 ||
      array.bytes() == 0)
    return read_array(array, stream_from(file_, offset), device_);
  // Each has a storage of its own, so that a write to one does not count as a change to the others.
  return place_in(static_cast<char*>(mapping_.get()) + offset, mapping_, array.shape, array.type->dtype, device_);
}

}  // namespace sheaf::detail
