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

/// Integers and bools stay plain numbers. They go in blocks, which the compiler vectorises where it pays.
template <class T>
constexpr int block_of = std::floating_point<T> ? lanes_of<T> : 64 / sizeof(T);

template <class Functor, class T>
SHEAF_INLINE void for_each_block(const KernelArguments& arguments) {
  // Copies, which the stores cannot alias.
  KernelArguments::Operand operands[1 + Functor::inputs];
  std::copy_n(arguments.operands, 1 + Functor::inputs, operands);
  const auto at = [&](int i, std::int64_t row, std::int64_t column) {
    const KernelArguments::Operand& operand = operands[i];
    return reinterpret_cast<T*>(operand.data + row * operand.row_step) + (column & operand.column_mask);
  };
  for (std::int64_t row = 0, rows = arguments.rows, columns = arguments.columns; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; column += block_of<T>) {
      const T* from[Functor::inputs];
      for (int i = 0; i < Functor::inputs; ++i) from[i] = at(1 + i, row, column);
      T* to = at(0, row, column);
#ifndef __clang__
#pragma GCC ivdep
#endif
#pragma GCC unroll 2
      for (int lane = 0; lane < block_of<T>; ++lane) {
        T in[Functor::inputs];
        for (int i = 0; i < Functor::inputs; ++i) in[i] = from[i][lane];
        to[lane] = evaluate<Functor>(in);
      }
    }
  }
}

template <class Functor, class T>
void map_kernel(const KernelArguments& arguments) {
  if constexpr (std::floating_point<T>) {
    for_each_vector<T, Functor::is_long_chain ? 4 : 1>(arguments, Evaluate<Functor>());
  } else if constexpr (sizeof(T) == 1 ? Functor::domain == Domain::test : Functor::accepts_integers) {
    for_each_block<Functor, T>(arguments);
  }
}

template <class T>
Kernel kernel_for(MapOp op, DType compute) {
#define SHEAF_KERNEL(Functor, name) &map_kernel<Functor, T>,
  static constexpr void (*kernels[])(const KernelArguments&) = {SHEAF_MAP_OPS(SHEAF_KERNEL)};
#undef SHEAF_KERNEL
  return {kernels[static_cast<int>(op)], compute, block_of<T>};
}

}  // namespace

Kernel find_kernel(MapOp op, DType compute) {
  if (compute == DType::f32) return kernel_for<float>(op, compute);
  if (compute == DType::boolean) return kernel_for<std::uint8_t>(op, compute);
  return compute == DType::f64 ? kernel_for<double>(op, compute) : kernel_for<std::int64_t>(op, compute);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(find_kernel);

Kernel kernel_of(MapOp op, DType compute) { return HWY_DYNAMIC_DISPATCH(find_kernel)(op, compute); }

namespace {

void run_map(MapOp op, DType compute, const Loop& loop) {
  if (op == MapOp::copy) return for_each_region(loop, [&](const Region& region) { run_copy(loop, region); });
  const bool is_logic = compute == DType::i64 && traits_of(op).domain == Domain::test &&
                        std::all_of(loop.operands, loop.operands + loop.count,
                                    [](const LoopOperand& x) { return x.dtype == DType::boolean; });
  run_kernel(kernel_of(op, is_logic ? DType::boolean : compute), loop);
}

}  // namespace

void run(const Map& job) {
  if (job.loop.rank == 1 || job.loop.numel < 256) return run_map(job.op, job.compute, job.loop);
  run_map(job.op, job.compute, with_best_columns(with_best_rows(job.loop)));
}

void run(const MapList& job) {
  for (const MapSlot& slot : job.slots) {
    Loop loop(job.device, slot.numel);
    loop.add_line(slot.out, job.dtype);
    for (int i = 0; i < traits_of(job.op).inputs; ++i) {
      const MapSlot::Input& x = slot.inputs[i];
      x.data != nullptr ? loop.add_line(x, x.dtype) : loop.add(job.numbers.data()[i]);
      if (x.is_single) loop.operands[1 + i].strides[0] = 0;
    }
    run_map(job.op, compute_type(job.dtype), loop);
  }
}

}  // namespace sheaf::detail::cpu
#endif
