#include "core/cpu/simd.h"
#include "core/cpu/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/fused.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// These build on it.
#include "core/cpu/tiles-inl.h"
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/fused-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <class Functor, class T>
void fused_kernel(const KernelArguments& arguments) {
  for_each_vector<T>(arguments, Functor());
}

template <class T>
Kernel kernel_for(FusedOp op) {
#define SHEAF_KERNEL(Functor, name) {&fused_kernel<Functor, T>, dtype_of<T>, lanes_of<T>, Functor::outputs},
  static constexpr Kernel kernels[] = {SHEAF_FUSED_OPS(SHEAF_KERNEL)};
#undef SHEAF_KERNEL
  return kernels[static_cast<int>(op)];
}

}  // namespace

Kernel find_fused_kernel(FusedOp op, DType dtype) {
  return dtype == DType::f64 ? kernel_for<double>(op) : kernel_for<float>(op);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(find_fused_kernel);

Kernel kernel_of(FusedOp op, DType compute) { return HWY_DYNAMIC_DISPATCH(find_fused_kernel)(op, compute); }

void run(const Fused& job) { run_kernel(kernel_of(job.op, job.compute), job.loop); }

}  // namespace sheaf::detail::cpu
#endif
