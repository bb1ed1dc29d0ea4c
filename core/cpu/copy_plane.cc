#include <bit>

#include "core/cpu/rectangles.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/copy_plane.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_NOINLINE void fill(T* out, std::int64_t stride, std::int64_t count, T value) {
  if (stride == 1) return static_cast<void>(std::fill_n(out, count, value));
  for (std::int64_t i = 0; i < count; ++i) out[i * stride] = value;
}

template <class To, class From>
void convert_rows(Plane to, Plane from, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    To* HWY_RESTRICT out = reinterpret_cast<To*>(to.data) + row * to.row_stride;
    const From* HWY_RESTRICT in = reinterpret_cast<const From*>(from.data) + row * from.row_stride;
    if (to.column_stride == 1 && from.column_stride == 1) {
      for (std::int64_t i = 0; i < columns; ++i) out[i] = convert<To>(in[i]);
    } else if (std::same_as<To, From> && to.column_stride == 1 && from.column_stride == -1) {
      for (std::int64_t i = 0; i < columns; ++i) out[i] = convert<To>(in[-i]);
    } else if (from.column_stride == 0) {
      fill(out, to.column_stride, columns, convert<To>(*in));
    } else {
      for (std::int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = convert<To>(in[i * from.column_stride]);
    }
  }
}

/// Turns `Squares` squares of 128-bit rows, side by side in `to`. No element has to cross the middle of a vector.
template <int Squares, class T>
SHEAF_INLINE void transpose_squares(T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride) {
  constexpr int side = 16 / sizeof(T);
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < side * side; ++i) to[i / side * to_stride + i % side] = from[i % side * from_stride + i / side];
#else
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::FixedTag<T, Squares * side> tag;
  hn::Vec<decltype(tag)> rows[side], mixed[side];
  const hn::FixedTag<T, side> row_tag;  // g++ 16 crashes if the lambda names this type.
  const auto row = [&](int i) __attribute__((always_inline)) { return hn::LoadU(row_tag, from + i * from_stride); };
  for (int i = 0; i < side; ++i) {
    if constexpr (Squares == 1)
      rows[i] = row(i);
    else
      rows[i] = hn::Combine(tag, row(side + i), row(i));
  }
  for (int round = 1; round < side; round *= 2) {
    for (int i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(tag, rows[i], rows[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(tag, rows[i], rows[i + side / 2]);
    }
    for (int i = 0; i < side; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < side; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
#endif
}

/// `to` has contiguous rows, and `from` contiguous columns. A last square overlaps the one before it.
template <class T, int Squares = (HWY_MAX_BYTES >= 32 && sizeof(T) >= 4 ? 2 : 1)>
void transpose_plane(Plane to, Plane from, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t side = 16 / sizeof(T), width = Squares * side, band = 64 / sizeof(T);
  if constexpr (Squares > 1) {
    if (columns < width) return transpose_plane<T, 1>(to, from, rows, columns);
  }
  T* out = reinterpret_cast<T*>(to.data);
  const T* in = reinterpret_cast<const T*>(from.data);
  const auto square = [&](std::int64_t row, std::int64_t column) __attribute__((always_inline)) {
    transpose_squares<Squares>(out + row * to.row_stride + column, to.row_stride,
                               in + column * from.column_stride + row, from.column_stride);
  };
  // A band of rows takes whole cache lines of `from`, and the next band finds the following ones on their way.
  const std::int64_t reach = rows <= band ? 256 : 64;
  for (std::int64_t first = 0; first < columns; first += reach) {
    const std::int64_t end = std::min(first + reach, columns);
    for (std::int64_t top = 0; top < rows; top += band) {
      if (top + band <= rows) {
        for (std::int64_t column = first; column < end; column += width) {
          const std::int64_t left = std::min(column, columns - width);
          for (std::int64_t i = 0; i < width; ++i)
            __builtin_prefetch(in + (left + i) * from.column_stride + top + band, 0, 2);
          for (std::int64_t row = top; row < top + band; row += side) square(row, left);
        }
        continue;
      }
      for (std::int64_t row = top; row < rows; row += side) {
        const std::int64_t upper = std::min(row, rows - side);
        for (std::int64_t column = first; column < end; column += width)
          square(upper, std::min(column, columns - width));
      }
    }
  }
}

/// `to` has contiguous rows, and `from` contiguous columns. With two types, the narrower one is transposed.
void transpose(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  static constexpr decltype(&transpose_plane<std::uint8_t>) by_size[] = {
      transpose_plane<std::uint8_t>, transpose_plane<std::uint16_t>, transpose_plane<std::uint32_t>,
      transpose_plane<std::uint64_t>};
  if (to.dtype == from.dtype) return by_size[std::countr_zero(element_size(to.dtype))](to, from, rows, columns);
  constexpr std::int64_t side = 64;
  alignas(64) char tile[side * side * sizeof(double)];
  const bool narrows = element_size(to.dtype) < element_size(from.dtype);
  for (std::int64_t row = 0; row < rows; row += side) {
    for (std::int64_t column = 0; column < columns; column += side) {
      const std::int64_t height = std::min(side, rows - row), width = std::min(side, columns - column);
      const Plane middle = narrows ? Plane{tile, to.dtype, 1, height} : Plane{tile, from.dtype, width, 1};
      cpu::copy_plane(middle, from.from(row, column), height, width);
      cpu::copy_plane(to.from(row, column), middle, height, width);
    }
  }
}

}  // namespace

void convert_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  if (to.row_stride == 1 && to.column_stride > 1 && rows >= 4 && (from.row_stride == 1 || from.column_stride == 1))
    return cpu::copy_plane(to.transposed(), from.transposed(), columns,
                           rows);  // NOLINT(readability-suspicious-call-argument)
  const auto size = static_cast<std::int64_t>(std::min(element_size(to.dtype), element_size(from.dtype)));
  if (to.column_stride == 1 && std::abs(from.column_stride) > 1 && std::min(rows, columns) * size >= 16) {
    if (from.row_stride == 1) return transpose(to, from, rows, columns);
    if (from.row_stride == -1) return transpose(to.upside_down(rows), from.upside_down(rows), rows, columns);
  }
  const auto convert_all = with_type(to.dtype, [&]<class To>(To) {
    // A bool holds 0 or 1, and the compiler does better with bytes.
    return with_type(from.dtype, []<class From>(From) {
      return &convert_rows<To, std::conditional_t<std::same_as<From, bool>, std::uint8_t, From>>;
    });
  });
  if (columns >= 8 || rows <= columns) return convert_all(to, from, rows, columns);
  // The inner loop takes the longer axis, as much of it at a time as stays in the cache.
  constexpr std::int64_t band = 512;
  for (std::int64_t row = 0; row < rows; row += band)
    convert_all(to.from(row, 0).transposed(), from.from(row, 0).transposed(), columns, std::min(band, rows - row));
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(convert_plane);
HWY_EXPORT(target_name);

void copy_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  if (to.column_stride != 1 || from.column_stride != 1 || to.dtype != from.dtype)
    return HWY_DYNAMIC_DISPATCH(convert_plane)(to, from, rows, columns);
  const auto size = static_cast<std::int64_t>(element_size(to.dtype));
  if (rows > 0 && columns > 0)
    copy_rows(
        {{to.data, {}, {}}, {from.data, {}, {}}, to.row_stride * size, from.row_stride * size, rows, columns * size});
}

}  // namespace sheaf::detail::cpu

const char* sheaf::cpu_capability() {
  using namespace detail::cpu;
  return HWY_DYNAMIC_DISPATCH(target_name)();
}
#endif
