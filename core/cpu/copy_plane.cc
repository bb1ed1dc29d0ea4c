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
    } else if (from.column_stride == 0) {
      fill(out, to.column_stride, columns, convert<To>(*in));
    } else {
      for (std::int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = convert<To>(in[i * from.column_stride]);
    }
  }
}

}  // namespace

void convert_plane(const Plane& to, const Plane& from, std::int64_t rows, std::int64_t columns) {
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
