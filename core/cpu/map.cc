#include "core/cpu/simd.h"
#include "core/cpu/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/map.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// These build on it.
#include "core/cpu/tiles-inl.h"
#include "core/kernels/elementwise-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <class Functor>
struct Evaluate {
  static constexpr int outputs = 1, inputs = Functor::inputs;

  template <class V>
  static SHEAF_INLINE void apply(V* out, const V* in) {
    *out = evaluate<Functor>(in);
  }
};

template <class Functor, class T>
void map_kernel(const KernelArguments& arguments) {
  if constexpr (std::floating_point<T> || Functor::accepts_integers) {
    for_each_vector<T, Functor::is_long_chain ? 4 : 1>(arguments, Evaluate<Functor>());
  }
}

template <class T>
Kernel kernel_for(MapOp op) {
#define SHEAF_KERNEL(Functor, name) &map_kernel<Functor, T>,
  static constexpr void (*kernels[])(const KernelArguments&) = {SHEAF_MAP_OPS(SHEAF_KERNEL)};
#undef SHEAF_KERNEL
  return {kernels[static_cast<int>(op)], dtype_of<T>, lanes_of<T>};
}

}  // namespace

Kernel find_kernel(MapOp op, DType compute) {
  if (compute == DType::f32) return kernel_for<float>(op);
  return compute == DType::f64 ? kernel_for<double>(op) : kernel_for<std::int64_t>(op);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(find_kernel);

void run(const Map& job) {
  if (job.op != MapOp::copy) return run_kernel(HWY_DYNAMIC_DISPATCH(find_kernel)(job.op, job.compute), job.loop);
  for_each_region(job.loop, [&](const Region& region) { run_copy(job.loop, region); });
}

}  // namespace sheaf::detail::cpu
#endif
