#include <utility>

#include "core/base/fail.h"
#include "core/cpu/rows.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/row_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
// Each builds on those before it.
// clang-format off
#include "core/cpu/simd_math-inl.h"
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/reductions-inl.h"
#include "core/kernels/rows-inl.h"
#include "core/cpu/row-inl.h"
// clang-format on

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// A Reduce. From x, and the row's divisor.
template <class Fold, bool GivesPosition = false>
struct Reduction {
  static constexpr RowOperands operands = {.row_outputs = 1, .inputs = 1, .row_inputs = 1};

  template <class T, class V = Pack<T>>
  static SHEAF_INLINE void apply(Row<Reduction, T>& row) {
    using Whole = std::conditional_t<std::same_as<Fold, SumSquaresFold>, SumFold, Fold>;
    const V total =
        row.template fold<Whole>([](auto& at) __attribute__((always_inline)) { return Fold::prepare(at[0]); });
    if constexpr (GivesPosition) {
      row.put(0, row.template fold<MinFold>([=](auto& at) __attribute__((always_inline)) {
        return select(at[0] == total || at[0] != at[0], at.position, V(INFINITY));
      }));
    } else {
      row.put(0, total / row.get(0));
    }
  }
};

template <class Functor, class T>
bool row_kernel(const RowArguments& block) {
  Row<Functor, T> row(block);
  for (std::int64_t group = 0; group < block.groups; ++group) {
    row.go_to(group);
    Functor::apply(row);
  }
  return row.is_accepted;
}

template <class Functor>
RowKernel kernel_of(DType compute) {
  return compute == DType::f32 ? RowKernel{&row_kernel<Functor, float>, Functor::operands, compute, lanes_of<float>}
                               : RowKernel{&row_kernel<Functor, double>, Functor::operands, compute, lanes_of<double>};
}

}  // namespace

RowKernel find_row_kernel(RowOp op, DType compute) {
#define SHEAF_KERNEL(Functor, name) &kernel_of<Functor>,
  static constexpr RowKernel (*kernels[])(DType) = {SHEAF_ROW_OPS(SHEAF_KERNEL)};
#undef SHEAF_KERNEL
  return kernels[static_cast<int>(op)](compute);
}

RowKernel find_reduction(ReduceOp op, DType compute) {
  static constexpr RowKernel (*kernels[])(DType) = {
      &kernel_of<Reduction<SumFold>>, &kernel_of<Reduction<SumSquaresFold>>, &kernel_of<Reduction<MaxFold>>,
      &kernel_of<Reduction<MinFold>>, &kernel_of<Reduction<MaxFold, true>>,  &kernel_of<Reduction<MinFold, true>>};
  return kernels[static_cast<int>(op)](compute);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(find_row_kernel);
HWY_EXPORT(find_reduction);

void run(const RowWise& job) {
  // A bad index has met a Bounds job already.
  if (!run_rows(HWY_DYNAMIC_DISPATCH(find_row_kernel)(job.op, job.compute), job.loop) && job.message != nullptr)
    throw Error(fmt::format(fmt::runtime(job.message), job.caller));
}

void reduce_as_rows(const Reduce& job, DType compute) {
  Loop loop(job.device, {job.outer, job.length, job.inner});
  loop.operands[loop.count++] = {job.out, job.out_dtype, {job.inner, 0, 1}, 0, 0};
  loop.operands[loop.count++] = {job.in, job.in_dtype, {job.length * job.inner, job.inner, 1}, 0, 0};
  loop.add(job.divisor);
  loop.simplify_around(1);
  run_rows(HWY_DYNAMIC_DISPATCH(find_reduction)(job.op, compute), loop);
}

}  // namespace sheaf::detail::cpu
#endif
