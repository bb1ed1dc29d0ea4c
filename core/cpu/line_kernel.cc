// The short way to run a kernel, for the usual loop: one contiguous line in the kernel's own type.

#include "core/cpu/simd.h"
#include "core/cpu/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/line_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void run_line_as(const Kernel& kernel, const Loop& loop) {
  constexpr int lanes = lanes_of<T>;
  const std::int64_t body = loop.numel & -std::int64_t{lanes};
  const auto tail = static_cast<int>(loop.numel - body);
  // One vector of each operand: a constant, or the tail.
  alignas(64) T vectors[Loop::max_operands][lanes];
  KernelArguments arguments;
  arguments.rows = 1;
  arguments.context = kernel.context;
  for (int i = 0; i < loop.count; ++i) {
    const LoopOperand& operand = loop.operands[i];
    const auto* data = static_cast<const T*>(operand.data);
    if (operand.strides[0] == 0) {
      Pack<T>(data != nullptr ? *data : operand.real).store(vectors[i]);
      arguments.operands[i] = {reinterpret_cast<char*>(vectors[i]), 0, 0};
    } else {
      if (tail > 0 && i >= kernel.outputs) Pack<T>::load(data + body, tail).store(vectors[i]);
      arguments.operands[i] = {static_cast<char*>(operand.data), 0, -1};
    }
  }
  arguments.columns = body;
  if (body > 0) kernel.run(arguments);
  if (tail == 0) return;
  for (int i = 0; i < loop.count; ++i) arguments.operands[i].data = reinterpret_cast<char*>(vectors[i]);
  arguments.columns = lanes;
  kernel.run(arguments);
  for (int i = 0; i < kernel.outputs; ++i) load(vectors[i]).store(static_cast<T*>(loop.operands[i].data) + body, tail);
}

}  // namespace

void run_line(const Kernel& kernel, const Loop& loop) {
  kernel.compute == DType::f32 ? run_line_as<float>(kernel, loop) : run_line_as<double>(kernel, loop);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(run_line);

void run_kernel(const Kernel& kernel, const Loop& loop) {
  bool is_line = loop.rank == 1 && loop.numel < 2 * parallel_grain && is_floating_point(kernel.compute);
  for (int i = 0; is_line && i < loop.count; ++i) {
    const LoopOperand& operand = loop.operands[i];
    is_line = operand.data == nullptr || (operand.dtype == kernel.compute && operand.strides[0] <= 1);
  }
  if (is_line) return HWY_DYNAMIC_DISPATCH(run_line)(kernel, loop);
  for_each_region(loop, [&](const Region& region) { run_kernel(kernel, loop, region); });
}

}  // namespace sheaf::detail::cpu
#endif
