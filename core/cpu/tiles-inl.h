// The loop inside every element-wise kernel. Include once per target, after simd_math-inl.h.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// `Ways` neighbouring vectors. All are loaded before any is stored, so the compiler is free to interleave their work.
template <class T, int Ways, class Functor>
SHEAF_INLINE void apply_at(const KernelArguments::Operand* operands, std::int64_t row, std::int64_t column,
                           const Functor& functor) {
  const auto at = [&](int i, int way) {
    const std::int64_t own = column + way * lanes_of<T>;
    return reinterpret_cast<T*>(operands[i].data + row * operands[i].row_step) +
           (i < Functor::outputs ? own : own & operands[i].column_mask);
  };
  Vector<T> out[Ways][Functor::outputs];
#pragma GCC unroll 4
  for (int way = 0; way < Ways; ++way) {
    Vector<T> in[Functor::inputs];
#pragma GCC unroll 16
    for (int i = 0; i < Functor::inputs; ++i) in[i] = load<T>(at(Functor::outputs + i, way));
    functor.apply(out[way], in);
  }
#pragma GCC unroll 16
  for (int i = 0; i < Ways * Functor::outputs; ++i)
    store<T>(out[i / Functor::outputs][i % Functor::outputs], at(i % Functor::outputs, i / Functor::outputs));
}

template <std::size_t Bytes>
SHEAF_INLINE void prefetch(const char* first) {
  for (std::size_t line = 0; line < Bytes; line += 64) __builtin_prefetch(first + line);
}

/// Calls `functor.apply(out, in)` with one vector of each of its inputs, and stores one of each of its outputs. A long
/// chain of dependent steps wants several `Ways`, or the processor spends most of its time waiting.
template <class T, int Ways = 1, class Functor>
SHEAF_INLINE void for_each_vector(const KernelArguments& arguments, const Functor& functor) {
  constexpr int count = Functor::outputs + Functor::inputs, step = Ways * lanes_of<T>;
  // Copies, which the stores cannot alias.
  KernelArguments::Operand operands[count];
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) operands[i] = arguments.operands[i];
  const std::int64_t rows = arguments.rows, columns = arguments.columns;

  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t column = 0;
    if constexpr (Ways > 1) {
      // The processor's own prefetcher loses track at the gaps between rows, and such a kernel cannot run ahead of it.
      const std::int64_t later = std::min(row + 4, rows - 1);
      for (; column + step <= columns; column += step) {
        for (const KernelArguments::Operand& operand : operands)
          prefetch<step * sizeof(T)>(operand.data + later * operand.row_step +
                                     (column & operand.column_mask) * sizeof(T));
        apply_at<T, Ways>(operands, row, column, functor);
      }
    }
    for (; column < columns; column += lanes_of<T>) apply_at<T, 1>(operands, row, column, functor);
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
