// Products along an axis. Only a result can overflow, and nothing on the way to it.

#include "core/cpu/product.h"

#include "core/cpu/rectangles.h"
#include "core/cpu/simd.h"
#include "core/kernels/unbounded.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// Results that are worked on at a time, and the columns into which a long row is dealt.
constexpr std::int64_t batch = 256, dealt = 32;

/// The products of some columns. Their loops have no branch, so the compiler makes vectors of them.
template <class T>
class Columns {
 public:
  SHEAF_INLINE Columns(const T* in, std::int64_t rows, std::int64_t stride, std::int64_t width) : width_(width) {
    std::fill_n(fractions_, width, 1);
    std::fill_n(exponents_, width, 0);
    // An f64 has the range for six f32.
    constexpr int most = std::same_as<T, float> ? 6 : 1;
    for (; rows >= most; rows -= most, in += most * stride) take<most>(in, stride);
    for (; rows > 0; --rows, in += stride) take<1>(in, stride);
  }

  Unbounded operator[](std::int64_t i) const { return {fractions_[i], exponents_[i]}; }

  SHEAF_INLINE Unbounded total() {
    for (std::int64_t half = dealt / 2; half > 0; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i)
        fractions_[i] *= fractions_[half + i], exponents_[i] += exponents_[half + i];
    }
    return (*this)[0];
  }

 private:
  /// Moves the exponent of `x` into `exponent`, unless it is 0, subnormal, infinite or NaN.
  static SHEAF_INLINE double reduced(double x, std::int64_t& exponent) {
    const auto bits = bits_as<std::uint64_t>(x);
    const auto biased = static_cast<std::int64_t>(bits >> 52 & 0x7ff);
    const std::int64_t shift = biased == 0 || biased == 0x7ff ? 0 : biased - 1023;
    exponent += shift;
    return bits_as<double>(bits - (static_cast<std::uint64_t>(shift) << 52));
  }

  template <int Rows>
  SHEAF_INLINE void take(const T* HWY_RESTRICT in, std::int64_t stride) {
    for (std::int64_t i = 0, width = width_; i < width; ++i) {
      double factor = in[i];
      for (int row = 1; row < Rows; ++row) factor *= in[row * stride + i];
      if constexpr (std::same_as<T, double>) {
        const bool is_small = std::fabs(factor) < 0x1p-900;
        exponents_[i] -= is_small ? 100 : 0;
        factor = reduced(factor * (is_small ? 0x1p100 : 1), exponents_[i]);
      }
      fractions_[i] = reduced(fractions_[i] * factor, exponents_[i]);
    }
  }

  std::int64_t width_;
  double fractions_[batch];
  std::int64_t exponents_[batch];
};

template <class T>
SHEAF_INLINE double product_of_row(const T* in, std::int64_t length) {
  const std::int64_t rows = length / dealt;
  Unbounded product = rows > 0 ? Columns<T>(in, rows, dealt, dealt).total() : Unbounded{1};
  for (std::int64_t i = rows * dealt; i < length; ++i) product = product * Unbounded::of_element(in[i]);
  return product.value();
}

/// Results `first` up to `first + count`, which are rows, or columns of one matrix.
template <class T>
void multiply_some(const Reduce& job, std::int64_t first, std::int64_t count) {
  const T* in = job.in.as<const T>() + first / job.inner * job.length * job.inner + first % job.inner;
  std::conditional_t<std::integral<T>, T, double> results[batch];
  if constexpr (std::integral<T>) {
    for (std::int64_t i = 0; i < count; ++i, in += job.inner == 1 ? job.length : 1) {
      results[i] = 1;
      for (std::int64_t k = 0; k < job.length; ++k) results[i] *= in[k * job.inner];
    }
  } else if (job.inner == 1) {
    for (std::int64_t i = 0; i < count; ++i) results[i] = product_of_row(in + i * job.length, job.length);
  } else {
    const Columns<T> columns(in, job.length, job.inner, count);
    for (std::int64_t i = 0; i < count; ++i) results[i] = columns[i].value();
  }
  copy_plane(Plane{job.out.as<char>(), job.out_dtype, 0, 1}.from(0, first),
             {reinterpret_cast<char*>(results), std::integral<T> ? DType::i64 : DType::f64, 0, 1}, 1, count);
}

}  // namespace

void multiply_between(const Reduce& job, std::int64_t first, std::int64_t end) {
  for (std::int64_t count = 0; first < end; first += count) {
    count = std::min({batch, end - first, job.inner == 1 ? batch : job.inner - first % job.inner});
    with_compute_type(job.in_dtype, []<class T>(T) { return &multiply_some<T>; })(job, first, count);
  }
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(multiply_between);

void multiply_out(const Reduce& job) {
  parallel_for(job.outer * job.inner, job.length, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(multiply_between)(job, begin, end);
  });
}

}  // namespace sheaf::detail::cpu
#endif
