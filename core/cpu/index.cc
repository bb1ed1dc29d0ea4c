#include <algorithm>
#include <numeric>

#include "core/base/fail.h"
#include "core/cpu/rectangles.h"
#include "core/jobs/backend.h"
#include "core/kernels/convert.h"

namespace sheaf::detail::cpu {
namespace {

/// What the tensors of positions add to the indexed tensor's offset, at one element of a rectangle.
std::int64_t chosen_offset(const Indexed& job, const Plane* planes, std::int64_t row, std::int64_t column) {
  std::int64_t offset = 0;
  for (int i = 2; i < job.loop.count; ++i) {
    const std::int64_t at = row * planes[i].row_stride + column * planes[i].column_stride;
    const std::int64_t position = planes[i].dtype == DType::i64
                                      ? reinterpret_cast<const std::int64_t*>(planes[i].data)[at]
                                      : reinterpret_cast<const std::int32_t*>(planes[i].data)[at];
    offset += (position < 0 ? position + job.axes[i - 2].size : position) * job.axes[i - 2].stride;
  }
  return offset;
}

template <class T, IndexMode Mode>
void move_elements(const Indexed& job, const Plane* planes, std::int64_t rows, std::int64_t columns) {
  const auto move = [](T& dense, T& indexed) {
    if constexpr (Mode == IndexMode::read) dense = indexed;
    if constexpr (Mode == IndexMode::write) indexed = dense;
    if constexpr (Mode == IndexMode::add)
      indexed = convert<T>(convert<ComputeType<T>>(indexed) + convert<ComputeType<T>>(dense));
  };
  const bool takes_whole_rows =
      std::all_of(planes + 2, planes + job.loop.count, [](const Plane& p) { return p.column_stride == 0; });
  const std::int64_t dense_step = planes[0].column_stride, indexed_step = planes[1].column_stride;
  for (std::int64_t row = 0; row < rows; ++row) {
    T* dense = reinterpret_cast<T*>(planes[0].data) + row * planes[0].row_stride;
    T* indexed = reinterpret_cast<T*>(planes[1].data) + row * planes[1].row_stride;
    if (takes_whole_rows) {
      indexed += chosen_offset(job, planes, row, 0);
      for (std::int64_t i = 0; i < columns; ++i) move(dense[i * dense_step], indexed[i * indexed_step]);
    } else {
      for (std::int64_t i = 0; i < columns; ++i)
        move(dense[i * dense_step], indexed[i * indexed_step + chosen_offset(job, planes, row, i)]);
    }
  }
}

}  // namespace

void run(const Indexed& job) {
  const auto kernel = with_type(job.loop.operands[0].dtype, [&]<class T>(T) {
    if (job.mode == IndexMode::read) return &move_elements<T, IndexMode::read>;
    return job.mode == IndexMode::write ? &move_elements<T, IndexMode::write> : &move_elements<T, IndexMode::add>;
  });
  const auto move = [&](const Region& region) {
    for_each_rectangle(job.loop, region, [&](const Plane* planes, std::int64_t rows, std::int64_t columns) {
      kernel(job, planes, rows, columns);
    });
  };
  // Positions may repeat, so writes go in order, on one thread.
  job.mode == IndexMode::read ? for_each_region(job.loop, move) : move(whole(job.loop));
}

void run(const Bounds& job) {
  const auto check = [&]<class T>(const T* values) {
    const T* bad = std::find_if(values, values + job.numel, [&](T x) { return x < job.first || x > job.last; });
    if (bad != values + job.numel)
      throw Error(fmt::format(fmt::runtime(job.message), job.op, *bad, job.size(), job.note));
  };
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
