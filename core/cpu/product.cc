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

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> doubles;
constexpr hn::RebindToSigned<hn::ScalableTag<double>> integers;
constexpr int lanes = static_cast<int>(hn::MaxLanes(doubles));
/// Columns that are multiplied side by side, and how many f32 an f64 has the range for.
constexpr int group = 4 * lanes, safe_factors = 6;

/// Moves the exponent of `x` into `exponent`, unless it is 0, infinite or NaN.
SHEAF_INLINE auto fraction_of(hn::Vec<decltype(doubles)> x, hn::Vec<decltype(integers)>& exponent) {
  const auto bits = hn::BitCast(integers, x), all = hn::Set(integers, 0x7ff);
  const auto biased = hn::And(
      hn::BitCast(integers, hn::ShiftRight<52>(hn::BitCast(hn::RebindToUnsigned<decltype(doubles)>(), x))), all);
  const auto is_special = hn::Or(hn::Eq(biased, hn::Zero(integers)), hn::Eq(biased, all));
  const auto shift = hn::IfThenZeroElse(is_special, hn::Sub(biased, hn::Set(integers, 1023)));
  exponent = hn::Add(exponent, shift);
  return hn::BitCast(doubles, hn::Sub(bits, hn::ShiftLeft<52>(shift)));
}

/// The products of `group` columns. With over `safe_factors` rows, each fraction is from 1 to 2 in size, or special.
struct GroupProducts {
  GroupProducts(const float* in, std::int64_t rows, std::int64_t stride) {
    hn::Vec<decltype(doubles)> fraction[4];
    hn::Vec<decltype(integers)> exponent[4];
    for (int v = 0; v < 4; ++v) fraction[v] = hn::Set(doubles, 1), exponent[v] = hn::Zero(integers);
    const auto take = [&](int count, bool splits) __attribute__((always_inline)) {
      for (int v = 0; v < 4; ++v) {
        const auto at = [&](int row) __attribute__((always_inline)) {
          return hn::PromoteTo(doubles,
                               hn::LoadU(hn::Rebind<float, decltype(doubles)>(), in + row * stride + v * lanes));
        };
        auto factor = at(0);
        for (int row = 1; row < count; ++row) factor = hn::Mul(factor, at(row));
        fraction[v] = splits ? fraction_of(hn::Mul(fraction[v], factor), exponent[v]) : factor;
      }
    };
    const bool is_short = rows <= safe_factors;
    for (; rows > safe_factors; rows -= safe_factors, in += safe_factors * stride) take(safe_factors, true);
    take(static_cast<int>(rows), !is_short);
    for (int v = 0; v < 4; ++v) {
      hn::StoreU(fraction[v], doubles, fractions + v * lanes);
      hn::StoreU(exponent[v], integers, exponents + v * lanes);
    }
  }

  double fractions[group];
  std::int64_t exponents[group];
};

/// Of `length` elements that are `step` apart.
template <class T>
SHEAF_INLINE auto product_of_line(const T* in, std::int64_t length, std::int64_t step) {
  if constexpr (std::integral<T>) {
    T product = 1;
    for (std::int64_t i = 0; i < length; ++i) product *= in[i * step];
    return product;
  } else {
    Unbounded product = {1};
    std::int64_t i = 0;
    if constexpr (std::same_as<T, float>) {
      if (length <= safe_factors) {
        for (; i < length; ++i) product.fraction *= in[i * step];
        return product.fraction;
      }
      if (step == 1 && length / group > safe_factors) {
        const GroupProducts parts(in, length / group, group);
        for (int j = 0; j < group; ++j) product.fraction *= parts.fractions[j], product.exponent += parts.exponents[j];
        i = length / group * group;
      }
      // Four more factors leave a usual fraction in range.
      for (; i < length; product = Unbounded::of(product.fraction, product.exponent)) {
        for (const std::int64_t end = std::min(i + 4, length); i < end; ++i) product.fraction *= in[i * step];
      }
    }
    for (; i < length; ++i) product = product * Unbounded::of_element(in[i * step]);
    return product.value();
  }
}

template <class T>
void multiply_lines(const Reduce& given, std::int64_t first, std::int64_t end) {
  const Reduce job = given;  // The stores cannot alias this.
  const T* matrix = job.in.as<const T>() + first / job.inner * job.length * job.inner;
  for (std::int64_t column = first % job.inner, count = 0; first < end; first += count) {
    constexpr std::int64_t batch = 256;
    std::conditional_t<std::integral<T>, T, double> results[batch];
    count = std::min(batch, end - first);
    for (std::int64_t i = 0; i < count;) {
      if constexpr (std::same_as<T, float>) {
        for (; i + group <= count && column + group <= job.inner; i += group, column += group) {
          const GroupProducts parts(matrix + column, job.length, job.inner);
          for (int j = 0; j < group; ++j) results[i + j] = Unbounded{parts.fractions[j], parts.exponents[j]}.value();
        }
      }
      for (const std::int64_t stop = std::min(count, i + job.inner - column); i < stop; ++i, ++column)
        results[i] = product_of_line(matrix + column, job.length, job.inner);
      if (column == job.inner) column = 0, matrix += job.length * job.inner;
    }
    copy_plane(Plane{job.out.as<char>(), job.out_dtype, 0, 1}.from(0, first),
               {reinterpret_cast<char*>(results), std::integral<T> ? DType::i64 : DType::f64, 0, 1}, 1, count);
  }
}

}  // namespace

void multiply_between(const Reduce& job, std::int64_t first, std::int64_t end) {
  with_compute_type(job.in_dtype, []<class T>(T) { return &multiply_lines<T>; })(job, first, end);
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
