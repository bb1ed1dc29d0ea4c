#pragma once

// Jobs that move elements by their positions, or that find positions.

#include <array>
#include <cmath>
#include <span>

#include "core/jobs/loop.h"
#include "core/kernels/convert.h"
#include "core/kernels/divisor.h"

namespace sheaf::detail {

/// Copies `rows` runs of `bytes` each. Steps are in bytes.
struct RowCopy {
  Address to, from;
  std::int64_t to_step, from_step, rows, bytes;
};

/// Several copies in one kernel. Nothing that one writes is read or written by another.
struct RowCopies {
  static constexpr std::size_t most = 640;

  static const char* name() { return "copy_rows"; }
  void list(auto& range) const {
    for (const RowCopy& copy : copies) {
      const std::int64_t to_strides[] = {copy.to_step, 1}, from_strides[] = {copy.from_step, 1};
      const std::array all = {size, copy.bytes}, moved = {copy.rows, copy.bytes};
      range(scatters ? Use::update : Use::write, copy.to, DType::u8, scatters ? all : moved, to_strides);
      range(Use::read, copy.from, DType::u8, positions.data && !scatters ? all : moved, from_strides);
    }
    range(Use::read, positions, DType::i64, copies[0].rows);
  }

  /// A string literal, for an error.
  const char* op;
  Device device;
  std::span<const RowCopy> copies;
  /// Absent, or for each row of every copy, which of `size` source rows it takes. These are treated as for Indexed.
  Address positions;
  std::int64_t size;
  /// The positions are those of the rows that are written instead.
  bool scatters = false;
};

enum class IndexMode : std::uint8_t { read, write, add };  // `add` never gets half precision.

/// Moves elements between a dense tensor and scattered places of an indexed one.
///
/// The loop's operand 0 is the dense tensor and operand 1 the indexed one, both of one type. Each further operand
/// holds i32 or i64 positions along one of `axes`, and adds `position * stride` to operand 1's offset. A negative
/// position counts from the end. On the CPU a read refuses one that is out of range, and those of a write have passed a
/// Bounds job. A GPU skips an element whose position is out of range, and throws at the next synchronisation.
struct Indexed {
  struct Axis {
    std::int64_t size, stride;
    int number;
  };
  /// As that of a Bounds job.
  static constexpr const char* message = "{0}: index {1} is out of range for axis {3} of size {2}";

  const char* name() const;
  void list(auto& range) const {
    loop.list(range, 0, mode == IndexMode::read ? Use::write : Use::read);
    std::int64_t sizes[2 * max_rank], strides[2 * max_rank];
    const int rank = loop.rank + loop.count - 2;
    for (int i = 0; i < rank; ++i) {
      sizes[i] = i < loop.rank ? loop.shape[i] : axes[i - loop.rank].size;
      strides[i] = i < loop.rank ? loop.operands[1].strides[i] : axes[i - loop.rank].stride;
    }
    range(mode == IndexMode::read ? Use::read : Use::update, loop.operands[1], loop.operands[1].dtype,
          std::span(sizes, sizes + rank), strides);
    for (int i = 2; i < loop.count; ++i) loop.list(range, i, Use::read);
  }

  /// A string literal, for that error.
  const char* op;
  IndexMode mode;
  Loop loop;
  Axis axes[max_rank];
};

/// Refuses contiguous values that are not from `first` to `last`. They are i32, i64 or f64, in which a fraction counts
/// as the next whole number and only finite ones pass. A GPU reports one as it does for Indexed.
struct Bounds {
  static const char* name() { return "check_bounds"; }
  void list(auto& range) const { range(Use::read, values, dtype, numel); }
  SHEAF_INLINE std::int64_t size() const { return last < INT64_MAX ? last + 1 : last; }
  template <class T>
  SHEAF_INLINE bool admits(T x) const {
    if constexpr (std::integral<T>)
      return (x >= first) & (x <= last);
    else
      return x > static_cast<double>(first) - 1 && (last == INT64_MAX ? x < INFINITY : x <= static_cast<double>(last));
  }

  const char* op;
  Device device;
  Address values;
  DType dtype;
  std::int64_t numel, first, last;
  /// A literal to throw. In it, {0} is `op`, {1} the value, {2} `size()` and {3} `note`.
  const char* message;
  std::int64_t note;
};

/// Writes the positions of the true elements, in order, and gives the host their count.
struct Nonzero {
  static const char* name() { return "nonzero"; }
  void list(auto& range) const {
    range(Use::update, positions, DType::i64, numel);
    range(Use::read, mask, DType::boolean, numel);
  }

  Device device;
  Address mask, positions;
  std::int64_t numel;
  std::int64_t* count;
};

/// Turns `count` row-major positions into [count, rank] coordinates.
struct Unravel {
  static const char* name() { return "unravel"; }
  void list(auto& range) const {
    range(Use::write, coordinates, DType::i64, count * rank);
    range(Use::read, positions, DType::i64, count);
  }

  Device device;
  Address positions, coordinates;
  std::int64_t count;
  int rank;
  Divisor sizes[max_rank];
};

/// Writes the first `keep` of the positions that sort each row of a contiguous [rows, length], stably and by
/// `ordered_bits`. Keys are f32, f64 or i64.
struct Sort {
  static const char* name() { return "sort"; }
  void list(auto& range) const {
    range(Use::write, positions, DType::i64, rows * keep);
    range(Use::read, keys, dtype, rows * length);
  }

  Device device;
  Address keys;
  DType dtype;
  Address positions;
  std::int64_t rows, length, keep;
  bool descending;
};

/// Finds where each of [rows, count] `values` belongs among its row's [rows, length] sorted `keys`. Both are
/// contiguous, and of one compute type.
struct Search {
  /// A value goes before or after the keys that equal it. Or else it is a share of the last key, the keys are running
  /// sums in f64, and the result is the position of one of them.
  enum class Mode : std::uint8_t { share, before, after };

  static const char* name() { return "search"; }

  void list(auto& range) const {
    range(Use::write, positions, DType::i64, rows * count);
    range(Use::read, keys, dtype, rows * length);
    range(Use::read, values, dtype, rows * count);
  }

  Device device;
  Address keys, values, positions;
  std::int64_t rows, length, count;
  Mode mode = Mode::share;
  DType dtype = DType::f64;
};

/// One step down a tree of sums. Each of `count` `parents` names a row of the f64 `weights`, and its share of that
/// row's total picks one of them. `children` gets their positions in the whole.
struct PickChild {
  static constexpr int fan_out = 16;

  static const char* name() { return "pick_child"; }

  void list(auto& range) const {
    range(Use::write, children, DType::i64, count);
    range(Use::read, weights, DType::f64, rows * fan_out);
    range(Use::read, parents, DType::i64, count);
    range(Use::read, shares, DType::f64, count);
  }

  Device device;
  Address weights, parents, shares, children;
  std::int64_t rows, count;
};

}  // namespace sheaf::detail
