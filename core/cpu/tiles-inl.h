// The loop inside every element-wise kernel. Include once per target, after simd_math-inl.h.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// Calls `functor.apply(out, in)` with one vector of each of its inputs, and stores one of each of its outputs.
template <class T, class Functor>
SHEAF_INLINE void for_each_vector(const KernelArguments& arguments, const Functor& functor) {
  constexpr int outputs = Functor::outputs, count = outputs + Functor::inputs;
  // Copies, which the stores cannot alias.
  KernelArguments::Operand operands[count];
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) operands[i] = arguments.operands[i];
  const std::int64_t rows = arguments.rows, columns = arguments.columns;

  for (std::int64_t row = 0; row < rows; ++row) {
    const auto start = [&](int i) { return reinterpret_cast<T*>(operands[i].data + row * operands[i].row_step); };
    for (std::int64_t column = 0; column < columns; column += lanes_of<T>) {
      Vector<T> out[outputs], in[Functor::inputs];
#pragma GCC unroll 16
      for (int i = outputs; i < count; ++i) in[i - outputs] = load<T>(start(i) + (column & operands[i].column_mask));
      functor.apply(out, in);
#pragma GCC unroll 16
      for (int i = 0; i < outputs; ++i) store<T>(out[i], start(i) + column);
    }
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
