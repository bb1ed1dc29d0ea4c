// The loop inside every element-wise kernel. Include once per target, after simd_math-inl.h.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// Stores `function(in)` for each vector, where `in` holds one of every input.
template <class T, int Inputs, class Function>
SHEAF_INLINE void for_each_vector(const KernelArguments& given, const Function& function) {
  const KernelArguments arguments = given;  // A copy, which the stores cannot alias.
  for (std::int64_t row = 0; row < arguments.rows; ++row) {
    const auto start = [&](int i) {
      return reinterpret_cast<T*>(arguments.operands[i].data + row * arguments.operands[i].row_step);
    };
    for (std::int64_t column = 0; column < arguments.columns; column += lanes_of<T>) {
      Vector<T> in[Inputs];
#pragma GCC unroll 4
      for (int i = 0; i < Inputs; ++i) in[i] = load<T>(start(i + 1) + (column & arguments.operands[i + 1].column_mask));
      store<T>(function(in), start(0) + column);
    }
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
