#include "core/cpu/small_gemm.h"

#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/small_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Strided {
  Strided(const Matrix& matrix)
      : data(static_cast<const T*>(matrix.data)),
        row_stride(matrix.transposed ? 1 : matrix.ld),
        column_stride(matrix.transposed ? matrix.ld : 1) {}

  const T* at(std::int64_t row, std::int64_t column) const { return data + row * row_stride + column * column_stride; }

  const T* data;
  std::int64_t row_stride, column_stride;
};

/// Goes through `b` in panels of two vectors' width, which stay in the L1 cache while all rows of `a` pass by.
template <class T>
class PanelProduct {
 public:
  static constexpr int lanes = lanes_of<T>, panel_width = 2 * lanes;
  static constexpr std::int64_t panel_depth = 256;

  explicit PanelProduct(const Gemm& job) : job_(job), a_(job.a), b_(job.b) {}

  void run(std::int64_t first_row, std::int64_t end_row) {
    for (start_ = 0; start_ < job_.k; start_ += panel_depth) {
      depth_ = std::min(panel_depth, job_.k - start_);
      for (column_ = 0; column_ < job_.n; column_ += panel_width) {
        width_ = static_cast<int>(std::min<std::int64_t>(panel_width, job_.n - column_));
        prepare_panel(end_row - first_row);
        width_ > lanes ? pass_rows<2>(first_row, end_row) : pass_rows<1>(first_row, end_row);
      }
    }
  }

 private:
  void prepare_panel(std::int64_t rows) {
    for (int j = 0; j < panel_width; ++j) {
      bias_[j] = job_.bias != nullptr && j < width_ ? static_cast<const T*>(job_.bias)[column_ + j] : 0;
    }
    const T* from = b_.at(start_, column_);
    // Rows that are far apart evict each other, so they are packed too if they will be read often.
    const bool is_usable = b_.column_stride == 1 && width_ % lanes == 0 && (b_.row_stride <= 64 || rows <= 12);
    panel_ = is_usable ? from : packed_;
    panel_stride_ = is_usable ? b_.row_stride : panel_width;
    if (is_usable) return;
    if (width_ < panel_width) std::fill_n(packed_, depth_ * panel_width, T(0));
    if (b_.column_stride != 1) return pack_transposed(from);
    for (std::int64_t p = 0; p < depth_; ++p) {
      const T* row = from + p * b_.row_stride;
      if (width_ == panel_width) {
        for (int v = 0; v < 2; ++v) load(row + v * lanes).store(packed_ + p * panel_width + v * lanes);
      } else {
        for (int j = 0; j < width_; ++j) packed_[p * panel_width + j] = row[j];
      }
    }
  }

  void pack_transposed(const T* from) {
    const std::int64_t stride = b_.column_stride;
    int done_columns = 0;
    std::int64_t done_depth = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(T) == 4) {
      done_columns = width_ / 4 * 4;
      done_depth = depth_ / 4 * 4;
      for (int j = 0; j < done_columns; j += 4) {
        for (std::int64_t p = 0; p < done_depth; p += 4)
          transpose_4x4(from + j * stride + p, stride, packed_ + p * panel_width + j);
      }
    }
#endif
    for (int j = 0; j < width_; ++j) {
      for (std::int64_t p = j < done_columns ? done_depth : 0; p < depth_; ++p)
        packed_[p * panel_width + j] = from[j * stride + p];
    }
  }

#if HWY_TARGET != HWY_SCALAR
  static SHEAF_INLINE void transpose_4x4(const float* from, std::int64_t stride, float* to) {
    const hn::Full128<float> d;
    const auto r0 = hn::LoadU(d, from), r1 = hn::LoadU(d, from + stride);
    const auto r2 = hn::LoadU(d, from + 2 * stride), r3 = hn::LoadU(d, from + 3 * stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2), high02 = hn::InterleaveUpper(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3), high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + panel_width);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * panel_width);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * panel_width);
  }
#endif

  template <int Vectors>
  void pass_rows(std::int64_t row, std::int64_t end) {
    for (; end - row >= 6; row += 6) multiply<6, Vectors>(row);
    for (; end - row >= 4; row += 4) multiply<4, Vectors>(row);
    for (; end - row >= 2; row += 2) multiply<2, Vectors>(row);
    if (row < end) multiply<1, Vectors>(row);
  }

  /// Six rows by two vectors keep twelve sums in AVX2's sixteen registers.
  template <int Rows, int Vectors>
  void multiply(std::int64_t row) {
    Pack<T> sums[Rows][Vectors];
#pragma GCC unroll 12
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Pack<T>(0);
    const T *a = a_.at(row, start_), *b = panel_;
    const std::int64_t a_row = a_.row_stride, a_step = a_.column_stride, b_step = panel_stride_, depth = depth_;
    for (std::int64_t p = 0; p < depth; ++p) {
      Pack<T> right[Vectors];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) right[v] = load(b + p * b_step + v * lanes);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const Pack<T> left = hn::Set(typename Pack<T>::Tag(), a[p * a_step + r * a_row]);
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(left, right[v], sums[r][v]);
      }
    }

    const bool adds = job_.accumulate || start_ > 0;
    const std::int64_t n = job_.n;
    T* c = static_cast<T*>(job_.c) + row * n + column_;
    if (width_ == Vectors * lanes) {
#pragma GCC unroll 12
      for (int i = 0; i < Rows * Vectors; ++i) {
        T* out = c + i / Vectors * n + i % Vectors * lanes;
        (sums[i / Vectors][i % Vectors] + load(adds ? out : bias_ + i % Vectors * lanes)).store(out);
      }
      return;
    }
    T edge[Rows * Vectors * lanes];
#pragma GCC unroll 12
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors].store(edge + i * lanes);
    for (int j = 0; j < width_; ++j) {
      for (int r = 0; r < Rows; ++r) c[r * n + j] = edge[r * Vectors * lanes + j] + (adds ? c[r * n + j] : bias_[j]);
    }
  }

  alignas(64) T packed_[panel_depth * panel_width];
  T bias_[panel_width];
  const Gemm& job_;
  Strided<T> a_, b_;
  // The panel at work.
  const T* panel_ = nullptr;
  std::int64_t panel_stride_ = 0, start_ = 0, depth_ = 0, column_ = 0;
  int width_ = 0;
};

/// `Count` dot products of one vector with the rows of a matrix.
template <int Count, class T>
SHEAF_INLINE void dot_products(const T* vector, const T* rows, std::int64_t stride, std::int64_t k, T* out) {
  Pack<T> sums[Count];
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) sums[i] = Pack<T>(0);
  std::int64_t p = 0;
  for (; p + lanes_of<T> <= k; p += lanes_of<T>) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) sums[i] = fma(load(vector + p), load(rows + i * stride + p), sums[i]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) out[i] = hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), sums[i].raw));
  for (; p < k; ++p) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) out[i] += vector[p] * rows[i * stride + p];
  }
}

/// For a Linear layer with very few rows or outputs, where packing would cost as much as the product.
template <class T>
void multiply_by_dots(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  const Strided<T> a(job.a), b(job.b);
  const auto finish = [&](std::int64_t row, std::int64_t column, T sum) {
    T& out = static_cast<T*>(job.c)[row * job.n + column];
    out = sum + (job.accumulate ? out : (job.bias != nullptr ? static_cast<const T*>(job.bias)[column] : T(0)));
  };
  for (std::int64_t row = first_row; row < end_row; ++row) {
    T sums[4];
    std::int64_t column = 0;
    for (; column + 4 <= job.n; column += 4) {
      dot_products<4>(a.at(row, 0), b.at(0, column), b.column_stride, job.k, sums);
      for (int i = 0; i < 4; ++i) finish(row, column + i, sums[i]);
    }
    for (; column < job.n; ++column) {
      dot_products<1>(a.at(row, 0), b.at(0, column), 0, job.k, sums);
      finish(row, column, sums[0]);
    }
  }
}

template <class T>
void multiply_as(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  const bool suits_dots = !job.a.transposed && job.b.transposed && (job.m <= 2 || job.n <= 2) && job.k >= lanes_of<T>;
  suits_dots ? multiply_by_dots<T>(job, first_row, end_row) : PanelProduct<T>(job).run(first_row, end_row);
}

}  // namespace

void multiply_rows(const Gemm& job, std::int64_t first_row, std::int64_t end_row) {
  (job.dtype == DType::f64 ? multiply_as<double> : multiply_as<float>)(job, first_row, end_row);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(multiply_rows);

void small_gemm(const Gemm& job) {
  constexpr std::int64_t band = 12, products_per_element = 32;
  parallel_for((job.m + band - 1) / band, band * job.n * job.k / products_per_element,
               [&](std::int64_t begin, std::int64_t end) {
                 HWY_DYNAMIC_DISPATCH(multiply_rows)(job, begin * band, std::min(end * band, job.m));
               });
}

}  // namespace sheaf::detail::cpu
#endif
