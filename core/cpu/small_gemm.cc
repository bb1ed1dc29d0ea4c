#include "core/cpu/gemm.h"

#include <array>
#include <atomic>
#include <bit>

#include "core/cpu/simd.h"
#include "sheaf/error.h"
#include "sheaf/pool_allocator.h"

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
  if (suits_dots && job.m >= lanes && job.n * (job.k + 4 * lanes) <= lanes * job.k / 2) {
    dots_by_columns<T>(job, first_row, end_row);
  } else if (suits_dots && job.b.transposed && job.m <= 4) {
    dots_by_rows<T>(job, first_row, end_row);
  } else if (job.a.transposed && job.k >= 32 && 3 * padded<T>(job.m) * job.n < 2 * padded<T>(job.n) * job.m) {
    multiply_transposed<T>(job, first_row, end_row);
  } else {
    PanelProduct<T>(job).run(first_row, end_row);
  }
}

}  // namespace

void multiply_rows(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  (job.dtype == DType::f64 ? multiply_as<double> : multiply_as<float>)(job, first_row, end_row);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(multiply_rows);

void small_gemm(const Gemm& job) {
  constexpr std::int64_t band = 48, products_per_element = 32;
  std::atomic<bool> lacks_memory = false;
  parallel_for((job.m + band - 1) / band, band * job.n * job.k / products_per_element,
               [&](std::int64_t begin, std::int64_t end) {
                 try {
                   HWY_DYNAMIC_DISPATCH(multiply_rows)(job, begin * band, std::min(end * band, job.m));
                 } catch (const OutOfMemoryError&) {
                   lacks_memory = true;  // No exception may leave OpenMP's threads.
                 }
               });
  if (lacks_memory) throw OutOfMemoryError("matmul: out of host memory for its working space");
}

}  // namespace sheaf::detail::cpu
#endif
