// What the kernels of small_gemm.cc share.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

template <class T>
struct Strided {
  Strided(const Matrix& matrix)
      : data(static_cast<const T*>(matrix.data)),
        row_stride(matrix.transposed ? 1 : matrix.ld),
        column_stride(matrix.transposed ? matrix.ld : 1) {}

  const T* at(std::int64_t row, std::int64_t column) const { return data + row * row_stride + column * column_stride; }
  Strided transposed() const {
    Strided result = *this;
    std::swap(result.row_stride, result.column_stride);
    return result;
  }

  const T* data;
  std::int64_t row_stride, column_stride;
};

template <class T>
constexpr std::int64_t padded(std::int64_t count) {
  return (count + lanes_of<T> - 1) / lanes_of<T> * lanes_of<T>;
}

/// How often a vector can be halved.
template <class T>
inline constexpr int halvings = std::countr_zero(unsigned{lanes_of<T>});

/// How many of `count` elements the next vector holds.
template <class T>
constexpr int lanes_for(std::int64_t count) {
  return static_cast<int>(std::min<std::int64_t>(count, lanes_of<T>));
}

/// `Relu::value`. x86's maximum gives its second operand for NaN and for -0, and so does the same in one instruction.
template <class T>
SHEAF_INLINE Pack<T> rectify(Pack<T> x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Max(Pack<T>(0).raw, x.raw);
#else
  return Relu::value(x);
#endif
}

/// Turns sums into results while they are in registers.
template <class T>
struct Ending {
  explicit Ending(const Gemm& job)
      : c(job.c.as<T>()),
        n(job.n),
        addend(job.accumulate ? c : job.bias.as<const T>()),
        addend_stride(job.accumulate ? n : 0),
        rectifies(job.activation == Activation::relu) {}

  /// For `count` neighbours in a row.
  SHEAF_INLINE void finish(std::int64_t row, std::int64_t column, Pack<T> sums, int count) const {
    if (addend != nullptr) sums = sums + Pack<T>::load(addend + row * addend_stride + column, count);
    store(row * n + column, sums, count);
  }
  SHEAF_INLINE void store(std::int64_t at, Pack<T> sums, int count) const {
    (rectifies ? rectify(sums) : sums).store(c + at, count);
  }
  SHEAF_INLINE void finish_one(std::int64_t row, std::int64_t column, T sum) const {
    if (addend != nullptr) sum += addend[row * addend_stride + column];
    c[row * n + column] = rectifies && sum < 0 ? T(0) : sum;
  }

  T* c;
  std::int64_t n;
  /// The old result, the bias, or null.
  const T* addend;
  std::int64_t addend_stride;
  bool rectifies;
};

/// Deals the lanes of two vectors out to two, in turn.
template <class T>
SHEAF_INLINE void deal(Pack<T> low, [[maybe_unused]] Pack<T> high, Pack<T>& even, Pack<T>& odd) {
#if HWY_TARGET == HWY_SCALAR
  even = low, odd = high;
#else
  even = hn::ConcatEven(typename Pack<T>::Tag(), high.raw, low.raw);
  odd = hn::ConcatOdd(typename Pack<T>::Tag(), high.raw, low.raw);
#endif
}

/// Calls `use(row, column, vector, count)` on the transpose of a row-major matrix, a square of vectors at a time.
/// Lanes past `count` are 0.
template <class T, class Use>
SHEAF_INLINE void for_each_transposed(const T* from, std::int64_t stride, std::int64_t rows, std::int64_t columns,
                                      const Use& use) {
  constexpr int lanes = lanes_of<T>;
  for (std::int64_t row = 0; row < rows; row += lanes) {
    for (std::int64_t column = 0; column < columns; column += lanes) {
      const int height = lanes_for<T>(rows - row), width = lanes_for<T>(columns - column);
      Pack<T> square[lanes], dealt[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i)
        square[i] = i < height ? Pack<T>::load(from + (row + i) * stride + column, width) : Pack<T>(0);
        // Each round rotates the bits of every element's position by one.
#pragma GCC unroll 4
      for (int round = 0; round < halvings<T>; ++round) {
#pragma GCC unroll 8
        for (int i = 0; i < lanes / 2; ++i) deal(square[2 * i], square[2 * i + 1], dealt[i], dealt[i + lanes / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) square[i] = dealt[i];
      }
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (i < width) use(column + i, row, square[i], height);
      }
    }
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
