#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/base/fail.h"
#include "core/cpu/rectangles.h"
#include "core/jobs/backend.h"
#include "core/kernels/convert.h"

namespace sheaf::detail::cpu {
namespace {

/// A whole axis would be passed in memory, and g++ stores it there for every element.
[[noreturn, gnu::noinline]] void refuse_position(const char* op, std::int64_t position, std::int64_t size, int axis) {
  throw Error(fmt::format(fmt::runtime(Indexed::message), op, position, size, axis));
}

SHEAF_INLINE std::int64_t offset_of(const char* op, std::int64_t position, const Indexed::Axis& axis) {
  if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(axis.size)) [[unlikely]] {
    if (position >= 0 || position < -axis.size) refuse_position(op, position, axis.size, axis.number);
    position += axis.size;
  }
  return position * axis.stride;
}

/// What the tensors of positions add to the indexed tensor's offset, at one element of a rectangle.
std::int64_t chosen_offset(const Indexed& job, const Plane* planes, std::int64_t row, std::int64_t column) {
  std::int64_t offset = 0;
  for (int i = 2; i < job.loop.count; ++i) {
    const std::int64_t at = row * planes[i].row_stride + column * planes[i].column_stride;
    const std::int64_t position = planes[i].dtype == DType::i64
                                      ? reinterpret_cast<const std::int64_t*>(planes[i].data)[at]
                                      : reinterpret_cast<const std::int32_t*>(planes[i].data)[at];
    offset += offset_of(job.op, position, job.axes[i - 2]);
  }
  return offset;
}

/// `offset(row, column)` is the `chosen_offset`.
template <class T, IndexMode Mode>
void move_with(const auto offset, bool takes_whole_rows, const Plane* planes, std::int64_t rows, std::int64_t columns) {
  const auto move = [](T& dense, T& indexed) {
    if constexpr (Mode == IndexMode::read) dense = indexed;
    if constexpr (Mode == IndexMode::write) indexed = dense;
    if constexpr (Mode == IndexMode::add)
      indexed = convert<T>(convert<ComputeType<T>>(indexed) + convert<ComputeType<T>>(dense));
  };
  const Plane near = planes[0], far = planes[1];
  const std::int64_t dense_step = near.column_stride, indexed_step = far.column_stride;
  const auto bytes = static_cast<std::size_t>(columns) * sizeof(T);
  const bool are_runs = takes_whole_rows && dense_step == 1 && indexed_step == 1;
  // A short row goes as two moves that overlap, since a loop would cost more to start.
  if (Mode == IndexMode::read && are_runs && bytes >= 16 && bytes <= 32) {
    for (std::int64_t row = 0; row < rows; ++row) {
      char* to = near.data + row * near.row_stride * std::int64_t{sizeof(T)};
      const char* from = far.data + (row * far.row_stride + offset(row, 0)) * std::int64_t{sizeof(T)};
      std::memcpy(to, from, 16);
      std::memcpy(to + bytes - 16, from + bytes - 16, 16);
    }
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    T* __restrict dense = reinterpret_cast<T*>(near.data) + row * near.row_stride;
    T* __restrict indexed = reinterpret_cast<T*>(far.data) + row * far.row_stride;
    if (!takes_whole_rows && dense_step == 1 && indexed_step == 0) {
      // Along the last axis, as `gather` mostly is, the positions alone say where to go.
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < columns; ++i) move(dense[i], indexed[offset(row, i)]);
      continue;
    }
    if (!takes_whole_rows) {
      for (std::int64_t i = 0; i < columns; ++i)
        move(dense[i * dense_step], indexed[i * indexed_step + offset(row, i)]);
      continue;
    }
    indexed += offset(row, 0);
    if (Mode != IndexMode::add && are_runs && bytes >= 128) {
      // The C library has the widest vectors, which this file is not compiled for.
      Mode == IndexMode::read ? std::memcpy(dense, indexed, bytes) : std::memcpy(indexed, dense, bytes);
    } else if (are_runs && columns >= 4) {
      for (std::int64_t i = 0; i < columns; ++i) move(dense[i], indexed[i]);
    } else {
      for (std::int64_t i = 0; i < columns; ++i) move(dense[i * dense_step], indexed[i * indexed_step]);
    }
  }
}

template <class T, IndexMode Mode>
void move_elements(const Indexed& job, const Plane* planes, std::int64_t rows, std::int64_t columns) {
  const Plane *first = planes + 2, *end = planes + job.loop.count;
  const bool takes_whole_rows = std::all_of(first, end, [](const Plane& p) { return p.column_stride == 0; });
  const auto of = [&](int i) {
    return [op = job.op, given = first[i], axis = job.axes[i]](std::int64_t row, std::int64_t column) {
      const auto position =
          reinterpret_cast<const std::int64_t*>(given.data)[row * given.row_stride + column * given.column_stride];
      return offset_of(op, position, axis);
    };
  };
  const auto move = [&](auto offset) { move_with<T, Mode>(offset, takes_whole_rows, planes, rows, columns); };
  // One or two tensors of i64 are the usual thing.
  const bool are_usual = std::all_of(first, end, [](const Plane& p) { return p.dtype == DType::i64; });
  if (are_usual && end - first == 1) return move(of(0));
  if (are_usual && end - first == 2)
    return move(
        [a = of(0), b = of(1)](std::int64_t row, std::int64_t column) { return a(row, column) + b(row, column); });
  move([&](std::int64_t row, std::int64_t column) { return chosen_offset(job, planes, row, column); });
}

}  // namespace

void run(const Indexed& job) {
  const auto kernel = with_type(job.loop.operands[0].dtype, [&]<class T>(T) {
    // Only a sum needs to know more of a type than its size.
    using Bits = std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                                    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
    if (job.mode == IndexMode::read) return &move_elements<Bits, IndexMode::read>;
    return job.mode == IndexMode::write ? &move_elements<Bits, IndexMode::write> : &move_elements<T, IndexMode::add>;
  });
  const auto move = [&](const Loop& loop, const Region& region) {
    for_each_rectangle(loop, region, [&](const Plane* planes, std::int64_t rows, std::int64_t columns) {
      kernel(job, planes, rows, columns);
    });
  };
  const auto read = [&](const Loop& loop) { for_each_region(loop, [&](const Region& region) { move(loop, region); }); };
  // Positions may repeat, so writes go in order, on one thread.
  if (job.mode != IndexMode::read) return move(job.loop, whole(job.loop));
  job.loop.rank > 2 ? read(with_best_rows(job.loop)) : read(job.loop);
}

void run(const Bounds& job) {
  const auto check = [&]<class T>(const T* values) {
    if constexpr (std::integral<T>) {
      // A value that is out of range makes one of these differences negative. Unlike comparisons, they vectorise.
      std::int64_t signs = 0;
      for (std::int64_t i = 0, first = job.first, last = job.last; i < job.numel; ++i)
        signs |= (values[i] - first) | (last - values[i]);
      if (signs >= 0) return;
    }
    const T* bad = std::find_if_not(values, values + job.numel, [&](T x) { return job.admits(x); });
    if (bad != values + job.numel)
      throw Error(fmt::format(fmt::runtime(job.message), job.op, convert<std::int64_t>(*bad), job.size(), job.note));
  };
  if (job.dtype == DType::f64) return check(job.values.as<const double>());
  job.dtype == DType::i64 ? check(job.values.as<const std::int64_t>()) : check(job.values.as<const std::int32_t>());
}

void run(const Iota& job) {
  std::iota(job.out.as<std::int64_t>(), job.out.as<std::int64_t>() + job.numel, std::int64_t{0});
}

void run(const Nonzero& job) {
  const bool* mask = job.mask.as<const bool>();
  auto* positions = job.positions.as<std::int64_t>();
  std::int64_t count = 0;
  for (std::int64_t i = 0, numel = job.numel; i < numel; ++i) {
    positions[count] = i;
    count += mask[i] ? 1 : 0;
  }
  *job.count = count;
}

}  // namespace sheaf::detail::cpu
