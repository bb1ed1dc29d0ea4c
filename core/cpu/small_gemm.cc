#include "core/cpu/gemm.h"

#include <array>
#include <bit>

#include "core/cpu/rectangles.h"
#include "core/cpu/scratch.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/small_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
// Each builds on those before it.
// clang-format off
#include "core/cpu/simd_math-inl.h"
#include "core/kernels/elementwise-inl.h"
#include "core/cpu/gemm_parts-inl.h"
#include "core/cpu/gemm_dots-inl.h"
#include "core/cpu/gemm_panels-inl.h"
#include "core/cpu/gemm_thin-inl.h"
// clang-format on

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// A weight's gradient has as few columns as its layer has inputs, which would leave most lanes idle. Its transpose
/// fills them.
template <class T>
void multiply_transposed(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  const std::int64_t rows = end_row - first_row;
  const Scratch<T> flipped(job.n * rows);
  const Matrix left = {job.b, !job.b.transposed, job.b.ld, 0},
               right = {{job.a.as<T>() + first_row, {}, {}}, false, job.a.ld, 0};
  PanelProduct<T>({job.device, job.dtype, 1, job.n, rows, job.k, left, right, {flipped.data, {}, {}}}).run(0, job.n);
  const Ending<T> ending(job);
  for_each_transposed(flipped.data, rows, job.n, rows,
                      [&](std::int64_t row, std::int64_t column, Pack<T> sums, int count) {
                        ending.finish(first_row + row, column, sums, count);
                      });
}

template <class T>
void multiply_as(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  constexpr int lanes = lanes_of<T>;
  // A dot product ends with a sum across lanes, which costs about as much as four more vectors of depth.
  const bool suits_dots = !job.a.transposed && job.k >= lanes;
  if (job.m * job.n <= most_long_dots && job.k >= 64 * lanes) {
    long_dots<T>(job);
  } else if (job.m == 1 && !job.b.transposed && job.n >= 4 * lanes) {
    scaled_rows<T>(job, 0, job.n);
  } else if (job.n == 1 && !suits_dots && job.m >= 4 * lanes) {
    scaled_rows<T>(job, first_row, end_row);
  } else if (suits_dots && job.m >= lanes && job.n * (job.k + 4 * lanes) <= lanes * job.k / 2) {
    dots_by_columns<T>(job, first_row, end_row);
  } else if (suits_dots && job.b.transposed && job.m <= 4) {
    dots_by_rows<T>(job, first_row, end_row);
  } else if (job.a.transposed && job.k >= 32 && 3 * padded<T>(job.m) * job.n < 2 * padded<T>(job.n) * job.m) {
    multiply_transposed<T>(job, first_row, end_row);
  } else {
    return PanelProduct<T>(job).run(first_row, end_row);
  }
  for (std::int64_t i = first_row * job.n; job.gate.data != nullptr && i < end_row * job.n; i += lanes) {
    const int count = lanes_for<T>(end_row * job.n - i);
    T* c = job.c.as<T>() + i;
    ByFirst<Relu>::value(Pack<T>::load(c, count), Pack<T>::load(job.gate.as<const T>() + i, count)).store(c, count);
  }
}

}  // namespace

void multiply_rows(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  (job.dtype == DType::f64 ? multiply_as<double> : multiply_as<float>)(job, first_row, end_row);
}

void multiply_tiny(const Gemm& job, std::int64_t first, std::int64_t end) {
  (job.dtype == DType::f64 ? tiny_products<double> : tiny_products<float>)(job, first, end);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(multiply_rows);
HWY_EXPORT(multiply_tiny);

void tiny_gemms(const Gemm& job) {
  parallel_for(job.batch, job.m * job.n * job.k, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(multiply_tiny)(job, begin, end);
  });
}

void small_gemm(const Gemm& job) {
  constexpr std::int64_t band = 48, products_per_element = 32;
  parallel_for((job.m + band - 1) / band, band * job.n * job.k / products_per_element,
               [&](std::int64_t begin, std::int64_t end) {
                 HWY_DYNAMIC_DISPATCH(multiply_rows)(job, begin * band, std::min(end * band, job.m));
               });
}

}  // namespace sheaf::detail::cpu
#endif
