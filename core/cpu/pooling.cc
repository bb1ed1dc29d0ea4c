// Pooling. Windows are small, and have any shape, so the lanes of a vector take the same window of several planes.

#include "core/cpu/rectangles.h"
#include "core/cpu/scratch.h"
#include "core/cpu/simd.h"
#include "core/cpu/tap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/pooling.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Span = Windows::Span;

/// Pools as many planes at a time as `Tag` has lanes, through copies in which the planes come last.
template <class Tag>
class PlaneGroup {
  using T = hn::TFromD<Tag>;
  using Position = hwy::MakeSigned<T>;
  static constexpr Tag tag = {};
  static constexpr hn::RebindToSigned<Tag> position_tag = {};

 public:
  static constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));

  PlaneGroup(const Pooling& job, const Span* columns) : job_(job), columns_(columns) {
    std::fill_n(pixels_.data, pixels_.count, T(0));
  }

  void run(std::int64_t first, std::int64_t planes) {
    const auto in_tensor = [&](const Address& x, DType dtype, std::int64_t each, std::int64_t at) {
      return Plane{x.as<char>(), dtype, 1, each}.from(at, first);
    };
    const auto in_lanes = [](auto* data, DType dtype) { return Plane{reinterpret_cast<char*>(data), dtype, lanes, 1}; };
    const std::int64_t rows = job_.rows.count.value, area = job_.rows.size.value * width_;
    for (std::int64_t row = 0; row < rows; row += band_) {
      const std::int64_t end = std::min(row + band_, rows), done = row * count_, windows = (end - row) * count_;
      const auto [top, bottom] = covered(row, end);
      copy_plane(in_lanes(pixels_.data, job_.dtype), in_tensor(job_.image, job_.dtype, area, top * width_),
                 (bottom - top) * width_, planes);
      for (std::int64_t y = row; y < end; ++y)
        job_.is_max ? pool_largest(job_.rows.span(y), top, y - row) : pool_means(job_.rows.span(y), top, y - row);
      copy_plane(in_tensor(job_.pooled, job_.dtype, rows * count_, done), in_lanes(pooled_.data, job_.dtype), windows,
                 planes);
      if (job_.positions.data == nullptr) continue;
      copy_plane(in_tensor(job_.positions, DType::i32, rows * count_, done),
                 in_lanes(positions_.data, dtype_of<Position>), windows, planes);
    }
  }

 private:
  /// The rows of pixels under some rows of windows. With dilation, a later window may start earlier.
  std::pair<std::int64_t, std::int64_t> covered(std::int64_t first, std::int64_t end) const {
    std::int64_t top = job_.rows.size.value;
    for (std::int64_t y = first; y < end; ++y) top = std::min(top, job_.rows.span(y).first);
    return {top, job_.rows.span(end - 1).end};
  }

  std::int64_t most_rows_covered() const {
    std::int64_t most = 0;
    for (std::int64_t row = 0; row < job_.rows.count.value; row += band_) {
      const auto [top, bottom] = covered(row, std::min(row + band_, job_.rows.count.value));
      most = std::max(most, bottom - top);
    }
    return most;
  }

  /// The first of the largest wins, and a NaN beats all.
  void pool_largest(Span down, std::int64_t top, std::int64_t row) const {
    const std::int64_t width = width_, row_step = job_.rows.dilation, step = job_.columns.dilation;
    const T* pixels = pixels_.data;
    for (std::int64_t x = 0; x < count_; ++x) {
      const Span across = columns_[x];
      auto largest = hn::Set(tag, T(-INFINITY));
      auto winner = hn::Set(position_tag, static_cast<Position>(down.first * width + across.first));
      for (std::int64_t y = down.first; y < down.end; y += row_step) {
        for (std::int64_t at = y * width + across.first; at < y * width + across.end; at += step) {
          const auto value = hn::LoadU(tag, pixels + (at - top * width) * lanes);
          const auto wins = hn::Or(hn::Gt(value, largest), hn::IsNaN(value));
          largest = hn::IfThenElse(wins, value, largest);
          winner = hn::IfThenElse(hn::RebindMask(position_tag, wins), hn::Set(position_tag, static_cast<Position>(at)),
                                  winner);
        }
      }
      hn::StoreU(largest, tag, pooled_.data + (row * count_ + x) * lanes);
      hn::StoreU(winner, position_tag, positions_.data + (row * count_ + x) * lanes);
    }
  }

  /// Row by row, so that a large window's sum keeps its last terms.
  void pool_means(Span down, std::int64_t top, std::int64_t row) const {
    for (std::int64_t x = 0; x < count_; ++x) {
      const Span across = columns_[x];
      auto total = hn::Zero(tag);
      for (std::int64_t y = down.first; y < down.end; ++y) {
        const T* line = pixels_.data + (y - top) * width_ * lanes;
        auto sum = hn::Zero(tag);
        for (std::int64_t at = across.first; at < across.end; ++at)
          sum = hn::Add(sum, hn::LoadU(tag, line + at * lanes));
        total = hn::Add(total, sum);
      }
      const auto divisor = hn::Set(tag, static_cast<T>(job_.divisor_of(down, across)));
      hn::StoreU(hn::Div(total, divisor), tag, pooled_.data + (row * count_ + x) * lanes);
    }
  }

  const Pooling job_;
  const Span* columns_;
  const std::int64_t width_ = job_.columns.size.value, count_ = job_.columns.count.value;
  /// How many rows of windows go at a time: those over about 2,048 pixels.
  const std::int64_t band_ = std::clamp<std::int64_t>(2048 * job_.rows.count.value / (job_.rows.size.value * width_), 1,
                                                      job_.rows.count.value);
  Scratch<T> pixels_{most_rows_covered() * width_ * lanes}, pooled_{band_ * count_ * lanes};
  Scratch<Position> positions_{band_ * count_ * lanes};
};

template <class Tag>
void pool_groups(const Pooling& job, const Span* columns, std::int64_t begin, std::int64_t end) {
  PlaneGroup<Tag> group(job, columns);
  for (std::int64_t first = begin; first < end; first += group.lanes)
    group.run(first, std::min(group.lanes, end - first));
}

/// Where no positions are wanted, a long row of windows takes one tap after another, which needs no copies. `Step` is
/// the stride, which makes vectors of the loop, or 0 for any.
template <int Step, class T>
void pool_largest_by_taps(const Pooling& job, const T* pixels, T* out) {
  const std::int64_t count = job.columns.count.value, step = Step != 0 ? Step : job.columns.stride.value;
  std::fill_n(out, job.rows.count.value * count, T(-INFINITY));
  for (std::int64_t row = 0; row < job.rows.kernel; ++row) {
    for (std::int64_t column = 0; column < job.columns.kernel; ++column) {
      const Tap down(job.rows, row), across(job.columns, column);
      for (std::int64_t y = down.first; y < down.end; ++y) {
        const T* HWY_RESTRICT line = pixels + (y * job.rows.stride.value + down.offset) * job.columns.size.value;
        T* HWY_RESTRICT largest = out + y * count;
        for (std::int64_t x = across.first; x < across.end; ++x) {
          const T value = line[x * step + across.offset];
          largest[x] = ((value > largest[x]) | (value != value)) ? value : largest[x];
        }
      }
    }
  }
}

template <class T>
void spread_gradient(const Pooling& job, const Span* columns, std::int64_t window, T* pixels) {
  const std::int64_t width = job.columns.size.value, count = job.columns.count.value;
  std::fill_n(pixels, job.rows.size.value * width, T(0));
  const T* grads = job.pooled.as<const T>();
  if (job.is_max) {
    for (std::int64_t i = window; i < window + job.rows.count.value * count; ++i)
      pixels[job.positions.as<const int>()[i]] += grads[i];
    return;
  }
  for (std::int64_t row = 0; row < job.rows.count.value; ++row) {
    const Span down = job.rows.span(row);
    for (const Span& across : std::span(columns, columns + count)) {
      const T share = grads[window++] / static_cast<T>(job.divisor_of(down, across));
      for (std::int64_t y = down.first; y < down.end; ++y) {
        for (std::int64_t x = across.first; x < across.end; ++x) pixels[y * width + x] += share;
      }
    }
  }
}

/// The job is a copy, which the stores cannot alias.
template <class T>
void pool_as(const Pooling job, const Span* columns, std::int64_t begin, std::int64_t end) {
  const std::int64_t area = job.rows.size.value * job.columns.size.value, step = job.columns.stride.value,
                     windows = job.rows.count.value * job.columns.count.value;
  // A kernel that is larger than the image has taps that meet nothing.
  const bool goes_by_taps = job.is_max && job.positions.data == nullptr && job.columns.kernel > 0 &&
                            (step <= 2 || end - begin <= 8) && job.columns.count.value >= 64 &&
                            job.rows.kernel * job.columns.kernel <= area;
  if (!job.is_adjoint && !goes_by_taps) {
    if (end - begin > 8) return pool_groups<hn::ScalableTag<T>>(job, columns, begin, end);
    return (end - begin > 4 ? pool_groups<hn::CappedTag<T, 8>> : pool_groups<hn::CappedTag<T, 4>>)(job, columns, begin,
                                                                                                   end);
  }
  for (std::int64_t plane = begin; plane < end; ++plane) {
    T *pixels = job.image.as<T>() + plane * area, *out = job.pooled.as<T>() + plane * windows;
    if (job.is_adjoint) {
      spread_gradient(job, columns, plane * windows, pixels);
    } else {
      (step == 1 ? pool_largest_by_taps<1, T> : (step == 2 ? pool_largest_by_taps<2, T> : pool_largest_by_taps<0, T>))(
          job, pixels, out);
    }
  }
}

}  // namespace

void pool_planes(const Pooling& job, const Span* columns, std::int64_t begin, std::int64_t end) {
  (job.dtype == DType::f64 ? pool_as<double> : pool_as<float>)(job, columns, begin, end);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(pool_planes);

void run(const Pooling& job) {
  const Scratch<Windows::Span> columns(job.columns.count.value);
  for (std::int64_t x = 0; x < job.columns.count.value; ++x) columns.data[x] = job.columns.span(x);
  parallel_for(job.planes, 4 * job.rows.size.value * job.columns.size.value, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(pool_planes)(job, columns.data, begin, end);
  });
}

}  // namespace sheaf::detail::cpu
#endif
