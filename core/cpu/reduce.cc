// Long folds go by halves, which keeps rounding errors logarithmic. The grouping depends on the shape alone, so the
// result does not depend on the number of threads.

#include <bit>
#include <numeric>

#include "core/base/host_pool.h"
#include "core/cpu/product.h"
#include "core/cpu/rows.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/reduce.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// These build on it.
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/reductions-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// Elements that are converted, and folded, at a time.
constexpr std::int64_t block = 1024;
/// Results that are worked on at a time.
constexpr std::int64_t batch = 256;

/// The input and the output of a job, in its compute type.
template <class T>
class Ends {
 public:
  explicit Ends(const Reduce& given) : job(given) {}

  /// At most `block` elements, valid until the next call.
  const T* read(std::int64_t start, std::int64_t count) {
    if (job.in_dtype == dtype_of<T>) return job.in.as<const T>() + start;
    const Plane in = {job.in.as<char>(), job.in_dtype, 0, 1};
    cpu::copy_plane({reinterpret_cast<char*>(converted_), dtype_of<T>, 0, 1}, in.from(0, start), 1, count);
    return converted_;
  }

  void write(std::int64_t start, T* results, std::int64_t count) const {
    if constexpr (std::floating_point<T>) {
      for (std::int64_t i = 0; job.divisor != 1 && i < count; ++i) results[i] /= static_cast<T>(job.divisor);
    }
    const Plane out = {job.out.as<char>(), job.out_dtype, 0, 1};
    cpu::copy_plane(out.from(0, start), {reinterpret_cast<char*>(results), dtype_of<T>, 0, 1}, 1, count);
  }

  const Reduce& job;

 private:
  T converted_[block];
};

template <class Fold, class T>
struct Folder : Ends<T> {
  using Ends<T>::Ends, Ends<T>::job;
  using V = Vector<T>;
  static constexpr int lanes = lanes_of<T>;

  static SHEAF_INLINE T fold_block(const T* in, std::int64_t count) {
    T total = Fold::template identity<T>();
    std::int64_t i = 0;
    if (count >= 2 * lanes) {
      V a(total), b(total);
      for (; i + 2 * lanes <= count; i += 2 * lanes) {
        a = Fold::combine(a, Fold::prepare(load(in + i)));
        b = Fold::combine(b, Fold::prepare(load(in + i + lanes)));
      }
      T parts[lanes];
      store<T>(Fold::combine(a, b), parts);
      for (const T part : parts) total = Fold::combine(total, part);
    }
    for (const T* rest = in + i; rest < in + count; ++rest) total = Fold::combine(total, Fold::prepare(*rest));
    return total;
  }

  T fold_run(std::int64_t start, std::int64_t count) {
    if constexpr (std::same_as<Fold, SumFold> && std::same_as<T, std::int64_t>) {
      // To count a mask, a byte need not widen to eight.
      if (job.in_dtype == DType::boolean && count <= block) {
        const std::uint8_t* flags = job.in.template as<const std::uint8_t>() + start;
        return std::accumulate(flags, flags + count, std::uint16_t{0});
      }
    }
    if (count <= block) return fold_block(this->read(start, count), count);
    const std::int64_t half = (count / 2 + block - 1) / block * block;
    const T front = fold_run(start, half);
    return Fold::combine(front, fold_run(start + half, count - half));
  }

  void fold_rows(std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin; first < end; first += batch) {
      const std::int64_t count = std::min(batch, end - first);
      T results[batch];
      for (std::int64_t i = 0; i < count; ++i) results[i] = fold_run((first + i) * job.length, job.length);
      this->write(first, results, count);
    }
  }

  /// Folds `rows` rows of `width` columns, which start `stride` apart, into `totals`.
  void fold_columns(std::int64_t start, std::int64_t rows, std::int64_t stride, std::int64_t width, T* totals) {
    if (rows > 128) {
      T rest[batch];
      fold_columns(start, rows / 2, stride, width, totals);
      fold_columns(start + rows / 2 * stride, rows - rows / 2, stride, width, rest);
      for (std::int64_t i = 0; i < width; ++i) totals[i] = Fold::combine(totals[i], rest[i]);
      return;
    }
    if (job.in_dtype == dtype_of<T>) return fold_band(this->read(start, width), rows, stride, width, totals, true);
    for (std::int64_t row = 0; row < rows; ++row)
      fold_band(this->read(start + row * stride, width), 1, 0, width, totals, row == 0);
  }

  /// Few columns would leave lanes idle, so `joined` rows count as one until the end.
  void fold_narrow(std::int64_t start, std::int64_t joined, T* totals) {
    const std::int64_t inner = job.inner, width = joined * inner, rows = job.length / joined;
    fold_columns(start, rows, width, width, totals);
    const std::int64_t left = job.length % joined * inner;
    if (left > 0) fold_band(this->read(start + rows * width, left), 1, 0, left, totals, false);
    for (std::int64_t half = width / 2; half >= inner; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i) totals[i] = Fold::combine(totals[i], totals[half + i]);
    }
  }

  /// Each group of columns stays in registers on its way down the rows.
  static void fold_band(const T* in, std::int64_t rows, std::int64_t stride, std::int64_t width, T* totals,
                        bool is_first) {
    if (is_first) std::fill_n(totals, width, Fold::template identity<T>());
    if (const std::int64_t tail = width % lanes; tail != 0 && width > lanes) {
      // The last vector starts early, and only its new lanes count.
      T last[lanes];
      std::copy_n(totals + width - lanes, lanes, last);
      fold_group<1>(in + width - lanes, rows, stride, last);
      width -= tail;
      std::copy_n(last + lanes - tail, tail, totals + width);
    }
    std::int64_t i = 0;
    for (; i + 4 * lanes <= width; i += 4 * lanes) fold_group<4>(in + i, rows, stride, totals + i);
    for (; i + lanes <= width; i += lanes) fold_group<1>(in + i, rows, stride, totals + i);
    for (; i < width; ++i) {
      T total = totals[i];
      for (std::int64_t row = 0; row < rows; ++row) total = Fold::combine(total, Fold::prepare(in[row * stride + i]));
      totals[i] = total;
    }
  }

  template <int Vectors>
  static SHEAF_INLINE void fold_group(const T* in, std::int64_t rows, std::int64_t stride, T* totals) {
    V sums[Vectors];
    for (int v = 0; v < Vectors; ++v) sums[v] = load(totals + v * lanes);
    for (std::int64_t row = 0; row < rows; ++row) {
      for (int v = 0; v < Vectors; ++v)
        sums[v] = Fold::combine(sums[v], Fold::prepare(load(in + row * stride + v * lanes)));
    }
    for (int v = 0; v < Vectors; ++v) store<T>(sums[v], totals + v * lanes);
  }
};

/// One long row is cut into fixed pieces, which threads can share.
template <class Fold, class T>
void fold_all(const Reduce& job) {
  const std::int64_t pieces = (job.length + parallel_grain - 1) / parallel_grain;
  PoolVector<T> parts(static_cast<std::size_t>(pieces));
  parallel_for(pieces, parallel_grain, [&](std::int64_t begin, std::int64_t end) {
    Folder<Fold, T> folder(job);
    for (std::int64_t i = begin; i < end; ++i) {
      parts.data()[i] = folder.fold_run(i * parallel_grain, std::min(parallel_grain, job.length - i * parallel_grain));
    }
  });
  for (std::int64_t step = 1; step < pieces; step *= 2) {
    for (std::int64_t i = 0; i + step < pieces; i += 2 * step)
      parts.data()[i] = Fold::combine(parts.data()[i], parts.data()[i + step]);
  }
  Ends<T>(job).write(0, parts.data(), 1);
}

template <class Fold, class T>
void fold(const Reduce& job) {
  if (job.inner == 1 && job.outer == 1 && job.length > parallel_grain) return fold_all<Fold, T>(job);
  if (job.inner == 1) {
    return parallel_for(job.outer, job.length,
                        [&](std::int64_t begin, std::int64_t end) { Folder<Fold, T>(job).fold_rows(begin, end); });
  }
  const std::int64_t strips = (job.inner + batch - 1) / batch;
  const auto joined = static_cast<std::int64_t>(
      job.inner < 32 ? std::bit_floor(static_cast<std::uint64_t>(std::min(batch / job.inner, job.length / 4))) : 1);
  parallel_for(job.outer * strips, job.length * std::min(batch, job.inner), [&](std::int64_t begin, std::int64_t end) {
    Folder<Fold, T> folder(job);
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t outer = task / strips, column = task % strips * batch,
                         width = std::min(batch, job.inner - column);
      T totals[batch];
      const std::int64_t start = outer * job.length * job.inner + column;
      joined > 1 ? folder.fold_narrow(start, joined, totals)
                 : folder.fold_columns(start, job.length, job.inner, width, totals);
      folder.write(outer * job.inner + column, totals, width);
    }
  });
}

template <class Fold, class Stored>
void find_extremes(const Reduce& job) {
  parallel_for(job.outer * job.inner, job.length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t result = begin; result < end; ++result) {
      const Stored* in = job.in.as<const Stored>() + result / job.inner * job.length * job.inner + result % job.inner;
      auto best = convert<ComputeType<Stored>>(*in);
      std::int64_t position = 0;
      for (std::int64_t i = 1; i < job.length; ++i) {
        const auto value = convert<ComputeType<Stored>>(in[i * job.inner]);
        if (!Fold::beats(value, best)) continue;
        best = value;
        position = i;
      }
      job.out.as<std::int64_t>()[result] = position;
    }
  });
}

/// Whether all are finite, and at least `least` in size.
bool are_results_from(double least, const Reduce& job) {
  return with_real_type(job.out_dtype, [&]<class T>(T) {
    int faults = 0;
    for (const T x : std::span(job.out.as<T>(), job.out.as<T>() + job.outer * job.inner)) {
      const auto size = std::abs(convert<ComputeType<T>>(x));
      faults |= !(size >= static_cast<ComputeType<T>>(least)) | (size == INFINITY);
    }
    return faults == 0;
  });
}

/// Positions, and many short folds, go faster with a row in each lane.
bool suits_row_kernel(const Reduce& job) {
  constexpr int lanes = lanes_of<float>;
  // Bytes are exact in f32, and so are the short sums of them.
  if (!is_floating_point(job.in_dtype) && element_size(job.in_dtype) > 1) return false;
  // The row kernel may pack whole rows, and counts positions in f32.
  if (gives_position(job.op)) return job.outer * job.length * job.inner >= 128 && job.length <= 1 << 22;
  return job.inner < lanes && job.length < 4 * lanes && job.outer >= 4 * lanes;
}

void fold_in_compute_type(const Reduce& job) {
  if (suits_row_kernel(job)) return reduce_as_rows(job, std::max(job.in_dtype, DType::f32));
  with_type(job.in_dtype, [&]<class Stored>(Stored) {
    using T = ComputeType<Stored>;
    switch (job.op) {
      case ReduceOp::sum: return &fold<SumFold, T>;
      case ReduceOp::sum_squares: return &fold<SumSquaresFold, T>;
      case ReduceOp::max: return &fold<MaxFold, T>;
      case ReduceOp::min: return &fold<MinFold, T>;
      case ReduceOp::argmax: return &find_extremes<MaxFold, Stored>;
      default: return &find_extremes<MinFold, Stored>;
    }
  })(job);
}

}  // namespace

void run_reduce(const Reduce& job) {
  fold_in_compute_type(job);
  // f64 is slower, so a mean or a sum of squares goes that way only once f32 has proved too narrow.
  if (compute_type(job.in_dtype) != DType::f32) return;
  if (job.op == ReduceOp::sum && job.divisor > 1 && !are_results_from(0, job)) fold<SumFold, double>(job);
  if (job.op == ReduceOp::sum_squares && !are_results_from(1e-25, job)) fold<SumSquaresFold, double>(job);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(run_reduce);

void run(const Reduce& job) { job.op == ReduceOp::product ? multiply_out(job) : HWY_DYNAMIC_DISPATCH(run_reduce)(job); }

void run(const ListNorm& job) {
  double squares = 0;
  for (const ListNorm::Line& line : job.lines) {
    double own = 0;
    run(Reduce{ReduceOp::sum_squares, job.device, line, line.dtype, {&own, {}, {}}, DType::f64, 1, line.numel, 1});
    squares += own;
  }
  const double norm = std::sqrt(squares);
  for (const auto& [out, value] : {std::pair(job.norm, norm), {job.factor, ListNorm::factor_for(norm, job.limit)}})
    job.dtype == DType::f64 ? void(*out.as<double>() = value) : void(*out.as<float>() = static_cast<float>(value));
}

}  // namespace sheaf::detail::cpu
#endif
