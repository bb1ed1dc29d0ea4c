#include <cstring>

#include "core/cpu/rectangles.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/copy_plane.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// Rows of `Size` to `2 * Size` bytes, as two moves that overlap. Narrow rows are common, and a call costs more.
template <std::size_t Size>
void copy_short_rows(char* to, std::int64_t to_step, const char* from, std::int64_t from_step, std::int64_t rows,
                     std::size_t bytes) {
  for (std::int64_t row = 0; row < rows; ++row) {
    std::memcpy(to + row * to_step, from + row * from_step, Size);
    std::memcpy(to + row * to_step + bytes - Size, from + row * from_step + bytes - Size, Size);
  }
}

void copy_rows(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  const auto size = static_cast<std::int64_t>(element_size(to.dtype));
  const std::int64_t to_step = to.row_stride * size, from_step = from.row_stride * size;
  const auto bytes = static_cast<std::size_t>(columns * size);
  if (bytes <= 16) return copy_short_rows<8>(to.data, to_step, from.data, from_step, rows, bytes);
  if (bytes <= 32) return copy_short_rows<16>(to.data, to_step, from.data, from_step, rows, bytes);
  if (bytes <= 64) return copy_short_rows<32>(to.data, to_step, from.data, from_step, rows, bytes);
  for (std::int64_t row = 0; row < rows; ++row)
    std::memcpy(to.data + row * to_step, from.data + row * from_step, bytes);
}

template <class To, class From>
void convert_rows(Plane to, Plane from, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    To* HWY_RESTRICT out = reinterpret_cast<To*>(to.data) + row * to.row_stride;
    const From* HWY_RESTRICT in = reinterpret_cast<const From*>(from.data) + row * from.row_stride;
    if (to.column_stride == 1 && from.column_stride == 1) {
      for (std::int64_t i = 0; i < columns; ++i) out[i] = convert<To>(in[i]);
    } else if (to.column_stride == 1 && from.column_stride == 0) {
      const To value = convert<To>(*in);
      for (std::int64_t i = 0; i < columns; ++i) out[i] = value;
    } else {
      for (std::int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = convert<To>(in[i * from.column_stride]);
    }
  }
}

}  // namespace

void copy_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  const bool has_dense_rows = to.column_stride == 1 && from.column_stride == 1;
  if (has_dense_rows && to.dtype == from.dtype && static_cast<std::size_t>(columns) * element_size(to.dtype) >= 8) {
    return copy_rows(to, from, rows, columns);
  }
  const auto convert_all = with_type(to.dtype, [&]<class To>(To) {
    return with_type(from.dtype, []<class From>(From) { return &convert_rows<To, From>; });
  });
  if (columns >= 8 || rows <= columns) return convert_all(to, from, rows, columns);
  // The inner loop takes the longer axis.
  const auto transposed = [](const Plane& p) { return Plane{p.data, p.dtype, p.column_stride, p.row_stride}; };
  convert_all(transposed(to), transposed(from), columns, rows);  // NOLINT(readability-suspicious-call-argument)
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(copy_plane);
HWY_EXPORT(target_name);

void copy_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy_plane)(to, from, rows, columns);
}

}  // namespace sheaf::detail::cpu

const char* sheaf::cpu_capability() {
  using namespace detail::cpu;
  return HWY_DYNAMIC_DISPATCH(target_name)();
}
#endif
