#include "core/cpu/tiles.h"

#include <cstring>
#include <utility>

#include "core/kernels/convert.h"

namespace sheaf::detail::cpu {
namespace {

constexpr std::int64_t tile_bytes = 4096;
constexpr std::int64_t widest_vector = 64;

class Tiler {
 public:
  Tiler(const Kernel& kernel, const Loop& loop)
      : kernel_(kernel), loop_(loop), size_(static_cast<std::int64_t>(element_size(kernel.compute))) {
    arguments_.context = kernel.context;
    std::fill_n(packed_, loop.count, Packed{});
  }

  void run(const Plane* planes, std::int64_t rows, std::int64_t columns) {
    for (int i = kernel_.outputs; i < loop_.count; ++i) {
      if (is_constant(planes[i])) repeat(i, planes[i]);
    }
    // Wide rows are worth cutting into whole vectors and a tail. Narrow ones are packed end to end.
    const bool is_wide = rows == 1 || columns >= 8 * kernel_.lanes;
    const std::int64_t body = is_wide ? whole_vectors(columns) : columns;
    if (body > 0) run_columns(planes, rows, 0, body);
    if (body < columns) run_columns(planes, rows, body, columns);
  }

 private:
  struct Packed {
    bool operator==(const Packed&) const = default;

    const char* data;
    std::int64_t rows, columns;
  };

  static bool is_constant(const Plane& plane) { return plane.row_stride == 0 && plane.column_stride == 0; }
  bool has_native_rows(const Plane& plane) const { return plane.dtype == kernel_.compute && plane.column_stride == 1; }
  std::int64_t whole_vectors(std::int64_t count) const { return count & -std::int64_t{kernel_.lanes}; }

  void repeat(int i, const Plane& plane) {
    copy_plane({tiles_[i], kernel_.compute, 0, 1}, or_immediate(plane, loop_.operands[i], kernel_.compute), 1,
               kernel_.lanes);
    arguments_.operands[i] = {tiles_[i], 0, 0};
  }

  void run_columns(const Plane* planes, std::int64_t rows, std::int64_t first, std::int64_t end) {
    const bool is_whole = whole_vectors(end - first) == end - first;
    bool needs_tiles = !is_whole, repeats_rows = false, transposes = false;
    for (int i = 0; i < loop_.count; ++i) {
      const bool is_repeated = i >= kernel_.outputs && planes[i].column_stride == 0;
      needs_tiles |= !has_native_rows(planes[i]) && !is_repeated;
      repeats_rows |= is_repeated && !is_constant(planes[i]);
      transposes |= planes[i].row_stride == 1 && planes[i].column_stride > 1;
    }
    if ((!needs_tiles && !repeats_rows) || rows * (end - first) * size_ <= tile_bytes)
      return run_tile(planes, 0, rows, first, end - first);
    if (!needs_tiles) {
      for (std::int64_t row = 0, height = tile_bytes / widest_vector; row < rows; row += height)
        run_tile(planes, row, std::min(height, rows - row), first, end - first);
      return;
    }

    // A transposed operand goes a cache line of each column at a time.
    const std::int64_t capacity = tile_bytes / size_, least_height = transposes ? std::min<std::int64_t>(rows, 16) : 1;
    const std::int64_t width = std::min(end - first, whole_vectors(capacity / least_height));
    // A height of whole vectors lets contiguous operands skip the packing.
    const std::int64_t fitting = capacity / width, height = fitting >= kernel_.lanes ? whole_vectors(fitting) : fitting;
    // It is quickest down one strip of columns after another.
    const std::int64_t strip = transposes ? width : end - first;
    for (std::int64_t left = first; left < end; left += strip) {
      for (std::int64_t row = 0; row < rows; row += height) {
        for (std::int64_t column = left; column < std::min(left + strip, end); column += width)
          run_tile(planes, row, std::min(height, rows - row), column, std::min(width, end - column));
      }
    }
  }

  void run_tile(const Plane* planes, std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns) {
    const std::int64_t count = rows * columns, full = whole_vectors(count);
    const bool keeps_rows = whole_vectors(columns) == columns;
    const auto tile = [&](int i) { return Plane{tiles_[i], kernel_.compute, columns, 1}; };
    for (int i = 0; i < loop_.count; ++i) {
      if (i >= kernel_.outputs && is_constant(planes[i])) continue;
      const Plane plane = planes[i].from(row, column);
      if (has_native_rows(plane) && (keeps_rows || (full == count && plane.row_stride == columns))) {
        arguments_.operands[i] = {plane.data, plane.row_stride * size_, -1};
        continue;
      }
      // A row that is repeated, such as a bias, need not be packed again for the next tile.
      const Packed wanted = {plane.row_stride == 0 ? plane.data : nullptr, rows, columns};
      const bool is_packed = std::exchange(packed_[i], wanted) == wanted && wanted.data != nullptr;
      if (keeps_rows && plane.column_stride == 0 && i >= kernel_.outputs) {
        copy_plane({tiles_[i], kernel_.compute, kernel_.lanes, 1}, plane, rows, kernel_.lanes);
        arguments_.operands[i] = {tiles_[i], kernel_.lanes * size_, 0};
        continue;
      }
      arguments_.operands[i] = {tiles_[i], columns * size_, -1};
      if (i < kernel_.outputs || is_packed) continue;
      // Stale bytes in the spare lanes could be subnormal, and slow.
      if (full < count) std::memset(tiles_[i] + full * size_, 0, widest_vector);
      copy_plane(tile(i), plane, rows, columns);
    }
    arguments_.rows = keeps_rows ? rows : 1;
    arguments_.columns = keeps_rows ? columns : whole_vectors(count + kernel_.lanes - 1);
    kernel_.run(arguments_);
    for (int i = 0; i < kernel_.outputs; ++i) {
      if (arguments_.operands[i].data == tiles_[i]) copy_plane(planes[i].from(row, column), tile(i), rows, columns);
    }
  }

  alignas(widest_vector) char tiles_[Loop::max_operands][tile_bytes + widest_vector];
  Packed packed_[Loop::max_operands];
  KernelArguments arguments_;
  const Kernel& kernel_;
  const Loop& loop_;
  std::int64_t size_;
};

}  // namespace

Loop with_best_rows(Loop loop) {
  const int last = loop.rank - 1;
  int best = last - 1;
  if (loop.shape[best] * loop.shape[last] < 256)
    best = static_cast<int>(std::max_element(loop.shape, loop.shape + last) - loop.shape);
  for (int i = 0; i < loop.count; ++i) {
    const std::int64_t* strides = loop.operands[i].strides;
    const auto axis = static_cast<int>(std::find(strides, strides + last, 1) - strides);
    if (strides[last] > 1 && axis < last && loop.shape[axis] >= 4 && loop.shape[axis] * loop.shape[last] >= 256)
      best = axis;
  }
  loop.swap_axes(best, last - 1);
  return loop;
}

Loop with_best_columns(Loop loop) {
  const int last = loop.rank - 1;
  std::int64_t gain = 0;
  for (const LoopOperand& x : std::span(loop.operands, loop.operands + loop.count)) {
    const auto size = static_cast<std::int64_t>(element_size(x.dtype));
    if (x.strides[last] > 0 && x.strides[last - 1] > 0)
      gain += x.strides[last] == 1 ? -size : (x.strides[last - 1] == 1 ? size : 0);
  }
  if (gain > 0) loop.swap_axes(last - 1, last);
  return loop;
}

void run_kernel(const Kernel& kernel, const Loop& loop, const Region& region) {
  Tiler tiler(kernel, loop);
  for_each_rectangle(loop, region, [&](const Plane* planes, std::int64_t rows, std::int64_t columns) {
    tiler.run(planes, rows, columns);
  });
}

void run_copy(const Loop& loop, const Region& region) {
  for_each_rectangle(loop, region, [&](const Plane* planes, std::int64_t rows, std::int64_t columns) {
    copy_plane(planes[0], or_immediate(planes[1], loop.operands[1], planes[0].dtype), rows, columns);
  });
}

}  // namespace sheaf::detail::cpu
