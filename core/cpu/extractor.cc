// NormalParamExtractor: reads the raw half where it lies, maps and clamps it in registers, and writes the scale.

#include "core/cpu/simd.h"
#include "core/cpu/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/extractor.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// These build on it.
#include "core/cpu/tiles-inl.h"
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/scale_mappings-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <ScaleMapping Mapping, class T, bool IsGradient>
struct ScaleKernel {
  ScaleFunctor<Mapping, Pack<T>> functor;

  static constexpr int outputs = 1, inputs = IsGradient ? 2 : 1;

  SHEAF_INLINE void apply(Pack<T>* out, const Pack<T>* in) const {
    if constexpr (IsGradient) {
      *out = functor.gradient(in[0], in[1]);
    } else {
      *out = functor.scale(in[0]);
    }
  }

  static void run(const KernelArguments& arguments) {
    const auto& rule = *static_cast<const ScaleRule*>(arguments.context);
    const ScaleKernel kernel{{Pack<T>(rule.bias), Pack<T>(rule.floor), Pack<T>(rule.lower_bound),
                              Mapping != ScaleMapping::softplus || rule.floor < rule.lower_bound}};
    for_each_vector<T, 4>(arguments, kernel);
  }
};

template <class T>
Kernel kernel_for(const ScaleRule& rule, bool is_gradient) {
  const auto run = with_mapping(rule.mapping, [&](auto mapping) {
    return is_gradient ? &ScaleKernel<mapping(), T, true>::run : &ScaleKernel<mapping(), T, false>::run;
  });
  return {run, dtype_of<T>, lanes_of<T>, 1, &rule};
}

}  // namespace

Kernel find_scale_kernel(const ScaleRule& rule, DType dtype, bool is_gradient) {
  return dtype == DType::f64 ? kernel_for<double>(rule, is_gradient) : kernel_for<float>(rule, is_gradient);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(find_scale_kernel);

void run(const ExtractScale& job) {
  run_kernel(HWY_DYNAMIC_DISPATCH(find_scale_kernel)(job.rule, job.loop.operands[0].dtype, false), job.loop);
}

void run(const ExtractScaleGrad& job) {
  const Loop &loc = job.loc, &scale = job.scale;
  if (scale.numel == 0) return run_copy(loc, whole(loc));
  const Kernel kernel = HWY_DYNAMIC_DISPATCH(find_scale_kernel)(job.rule, scale.operands[0].dtype, true);
  // Both halves advance together, a band at a time, so that the gradient's cache lines are each written once.
  constexpr std::int64_t band_elements = 8192;
  const std::int64_t bands = (scale.numel + band_elements - 1) / band_elements;
  const auto band_of = [&](const Loop& loop, std::int64_t band) {
    const std::int64_t rows = rows_of(loop), columns = columns_of(loop);
    return rows >= bands ? Region{rows * band / bands, rows * (band + 1) / bands, 0, columns}
                         : Region{0, rows, columns * band / bands, columns * (band + 1) / bands};
  };
  parallel_for(bands, band_elements, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t band = begin; band < end; ++band) {
      run_copy(loc, band_of(loc, band));
      run_kernel(kernel, scale, band_of(scale, band));
    }
  });
}

}  // namespace sheaf::detail::cpu
#endif
