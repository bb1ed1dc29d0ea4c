// Products that are little more than vectors: each element is used so few times that memory sets their speed.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// A block of a matrix with contiguous rows: where it lies, if it has them, and otherwise a copy.
template <class T>
struct ContiguousRows {
  ContiguousRows(const T* first, std::int64_t row_stride, std::int64_t column_stride, std::int64_t rows,
                 std::int64_t columns, T* room)
      : data(column_stride == 1 ? first : room), stride(column_stride == 1 ? row_stride : columns) {
    const auto plane = [](const T* at, std::int64_t down, std::int64_t across) {
      return Plane{reinterpret_cast<char*>(const_cast<T*>(at)), dtype_of<T>, down, across};
    };
    if (column_stride != 1)
      cpu::copy_plane(plane(room, columns, 1), plane(first, row_stride, column_stride), rows, columns);
  }

  const T* data;
  std::int64_t stride;
};

template <class T>
SHEAF_INLINE T long_dot(const T* a, const T* b, std::int64_t count) {
  constexpr int lanes = lanes_of<T>;
  Pack<T> sums[4] = {Pack<T>(0), Pack<T>(0), Pack<T>(0), Pack<T>(0)};
  std::int64_t p = 0;
  for (; p + 4 * lanes <= count; p += 4 * lanes) {
    for (int v = 0; v < 4; ++v) sums[v] = fma(load(a + p + v * lanes), load(b + p + v * lanes), sums[v]);
  }
  for (; p < count; p += lanes)
    sums[0] =
        fma(Pack<T>::load(a + p, lanes_for<T>(count - p)), Pack<T>::load(b + p, lanes_for<T>(count - p)), sums[0]);
  return hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), (sums[0] + sums[1] + (sums[2] + sums[3])).raw));
}

inline constexpr int most_long_dots = 32;

/// Few results, each the dot product of long vectors.
template <class T>
void long_dots(const Gemm& job) {
  const Strided<T> a(job.a), b(job.b);
  // Copies must stay in the L1 cache. Without them, longer runs suit the prefetcher.
  constexpr std::int64_t most_copied = 1024;
  const bool copies = a.column_stride != 1 || b.row_stride != 1;
  const std::int64_t block = copies ? most_copied : 8192;
  const Scratch<T> room((job.m + job.n) * most_copied);
  T sums[most_long_dots] = {};
  for (std::int64_t start = 0; start < job.k; start += block) {
    const std::int64_t depth = std::min(block, job.k - start);
    const ContiguousRows<T> left(a.at(0, start), a.row_stride, a.column_stride, job.m, depth, room.data),
        right(b.at(start, 0), b.column_stride, b.row_stride, job.n, depth, room.data + job.m * most_copied);
    for (std::int64_t i = 0; i < job.m; ++i) {
      for (std::int64_t j = 0; j < job.n; ++j)
        sums[i * job.n + j] += long_dot(left.data + i * left.stride, right.data + j * right.stride, depth);
    }
  }
  const Ending<T> ending(job);
  for (std::int64_t i = 0; i < job.m * job.n; ++i) ending.finish_one(i / job.n, i % job.n, sums[i]);
}

/// Adds `Rows` rows to `sums`, each times its factor. The first such call starts them from 0.
template <int Rows, class T>
SHEAF_INLINE void add_scaled(T* sums, const T* rows, std::int64_t stride, const T* factors, std::int64_t factor_stride,
                             std::int64_t count, bool is_first, bool is_padded) {
  Pack<T> scales[Rows];
  for (int r = 0; r < Rows; ++r) scales[r] = hn::Set(typename Pack<T>::Tag(), factors[r * factor_stride]);
  const auto add = [&](std::int64_t i, int width) __attribute__((always_inline)) {
    Pack<T> sum = is_first ? Pack<T>(0) : Pack<T>::load(sums + i, is_padded ? lanes_of<T> : width);
    for (int r = 0; r < Rows; ++r) sum = fma(scales[r], Pack<T>::load(rows + r * stride + i, width), sum);
    sum.store(sums + i, is_padded ? lanes_of<T> : width);
  };
  std::int64_t i = 0;
  for (; i + lanes_of<T> <= count; i += lanes_of<T>) add(i, lanes_of<T>);
  if (i < count) add(i, static_cast<int>(count - i));
}

/// A result that is one row or one column, from `first` up to `end`, as a sum of scaled rows of the matrix.
template <class T>
void scaled_rows(const Gemm& job, std::int64_t first, std::int64_t end) {
  const bool is_row = job.m == 1;
  const Strided<T> matrix = is_row ? Strided<T>(job.b) : Strided<T>(job.a).transposed(),
                   vector = is_row ? Strided<T>(job.a) : Strided<T>(job.b).transposed();
  constexpr std::int64_t block = 1024;
  const Scratch<T> room(matrix.column_stride == 1 ? 1 : job.k * block);
  const Ending<T> ending(job);
  for (std::int64_t start = first; start < end; start += block) {
    const std::int64_t count = std::min(block, end - start);
    const ContiguousRows<T> rows(matrix.at(0, start), matrix.row_stride, matrix.column_stride, job.k, count, room.data);
    // A masked store is slow to read back, so only a shallow sum that needs no ending is made in place.
    alignas(64) T own[block];
    const bool is_in_place = job.k <= 8 && ending.addend == nullptr && !ending.rectifies;
    T* sums = is_in_place ? ending.c + start : own;
    std::int64_t p = 0;
    for (; p + 4 <= job.k; p += 4)
      add_scaled<4>(sums, rows.data + p * rows.stride, rows.stride, vector.at(0, p), vector.column_stride, count,
                    p == 0, !is_in_place);
    for (; p < job.k; ++p)
      add_scaled<1>(sums, rows.data + p * rows.stride, 0, vector.at(0, p), 0, count, p == 0, !is_in_place);
    if (is_in_place) continue;
    // A column is contiguous too, but has one bias.
    const bool has_one_bias = !is_row && job.bias.data != nullptr;
    for (std::int64_t i = 0; i < count; i += lanes_of<T>) {
      has_one_bias ? ending.store(start + i, load(sums + i) + Pack<T>(*ending.addend), lanes_for<T>(count - i))
                   : ending.finish(0, start + i, load(sums + i), lanes_for<T>(count - i));
    }
  }
}

/// A batch of matrices so small that choosing a kernel for each would take longer than its product.
template <class T>
void tiny_products(const Gemm& job, std::int64_t first, std::int64_t end) {
  Strided<T> a(job.a), b(job.b);
  const std::int64_t m = job.m, n = job.n, k = job.k;
  for (std::int64_t item = first; item < end; ++item) {
    a.data = job.a.as<const T>() + item * job.a.batch_stride;
    b.data = job.b.as<const T>() + item * job.b.batch_stride;
    T* c = job.c.as<T>() + item * m * n;
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t j = 0; j < n; j += 2) {
        const std::int64_t next = std::min(j + 1, n - 1);
        T sums[2] = {job.accumulate ? c[i * n + j] : T(0), job.accumulate ? c[i * n + next] : T(0)};
        for (std::int64_t p = 0; p < k; ++p)
          sums[0] += *a.at(i, p) * *b.at(p, j), sums[1] += *a.at(i, p) * *b.at(p, next);
        c[i * n + j] = sums[0], c[i * n + next] = sums[1];
      }
    }
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
