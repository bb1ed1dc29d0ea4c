// Products with very few rows or columns, as dot products. They read both matrices where they lie, since packing one
// would cost as much as the product.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// Halves the lanes that each sum is spread over, so that two vectors with `Sums` between them become one.
template <int Sums, class T>
SHEAF_INLINE Pack<T> add_pairs(Pack<T> low, Pack<T> high) {
#if HWY_TARGET == HWY_AVX2
  // Moving lanes between a vector's halves is slow, so only the last round does it.
  if constexpr (std::same_as<T, float>) {
    const typename Pack<T>::Tag tag;
    if constexpr (Sums == 8)
      return hn::ConcatLowerLower(tag, high.raw, low.raw) + hn::ConcatUpperUpper(tag, high.raw, low.raw);
    return decltype(low.raw){_mm256_shuffle_ps(low.raw.raw, high.raw.raw, 0x88)} +
           decltype(low.raw){_mm256_shuffle_ps(low.raw.raw, high.raw.raw, 0xdd)};
  }
#endif
  Pack<T> even, odd;
  deal(low, high, even, odd);
  return even + odd;
}

/// The dot products of `vector` with `count` rows, out of `Rows`. Each is spread over its share of the lanes, so with
/// as many `Rows` as lanes it has one.
template <class T, int Rows = lanes_of<T>>
SHEAF_INLINE Pack<T> dot_products(const T* vector, const T* rows, std::int64_t stride, int count, std::int64_t k) {
  constexpr int lanes = lanes_of<T>, half = Rows / 2;
  if constexpr (Rows > 4) {
    const Pack<T> low = dot_products<T, half>(vector, rows, stride, count, k);
    return add_pairs<Rows>(
        low, count > half ? dot_products<T, half>(vector, rows + half * stride, stride, count - half, k) : Pack<T>(0));
  } else {
    // Rows past the count repeat the first.
    const T *r1 = count > 1 ? rows + stride : rows, *r2 = count > 2 ? rows + 2 * stride : rows,
            *r3 = count > 3 ? rows + 3 * stride : rows;
    Pack<T> s0(0), s1(0), s2(0), s3(0);
    const auto add = [&](std::int64_t p, int depth) __attribute__((always_inline)) {
      const Pack<T> left = Pack<T>::load(vector + p, depth);
      s0 = fma(left, Pack<T>::load(rows + p, depth), s0);
      s1 = fma(left, Pack<T>::load(r1 + p, depth), s1);
      s2 = fma(left, Pack<T>::load(r2 + p, depth), s2);
      s3 = fma(left, Pack<T>::load(r3 + p, depth), s3);
    };
    std::int64_t p = 0;
    for (; p + lanes <= k; p += lanes) add(p, lanes);
    if (p < k) add(p, static_cast<int>(k - p));
    if constexpr (Rows == 1) return s0;
    return Rows == 2 ? add_pairs<2>(s0, s1) : add_pairs<4>(add_pairs<2>(s0, s1), add_pairs<2>(s2, s3));
  }
}

/// `a` is row-major and `b` is transposed, as in a Linear layer.
template <class T>
void dots_by_rows(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  const Strided<T> a(job.a), b(job.b);
  const Ending<T> ending(job);
  for (std::int64_t column = 0; column < job.n; column += lanes_of<T>) {
    const int count = lanes_for<T>(job.n - column);
    for (std::int64_t row = first_row; row < end_row; ++row) {
      ending.finish(row, column, dot_products(a.at(row, 0), b.at(0, column), b.column_stride, count, job.k), count);
    }
  }
}

/// `a` is row-major, and `b` is narrower than a vector.
template <class T>
void dots_by_columns(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  constexpr int lanes = lanes_of<T>;
  const Strided<T> a(job.a), b(job.b);
  const Ending<T> ending(job);
  const Scratch<T> columns(job.n * job.k);
  for (std::int64_t column = 0; column < job.n; ++column) {
    for (std::int64_t p = 0; p < job.k; ++p) columns.data[column * job.k + p] = *b.at(p, column);
  }
  for (std::int64_t row = first_row; row < end_row; row += lanes) {
    const int count = lanes_for<T>(end_row - row);
    for (std::int64_t column = 0; column < job.n; ++column) {
      T results[lanes];
      dot_products(columns.data + column * job.k, a.at(row, 0), a.row_stride, count, job.k).store(results);
      for (int i = 0; i < count; ++i) ending.finish_one(row + i, column, results[i]);
    }
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
