#include "core/cpu/rows.h"

#include <atomic>
#include <cstring>
#include <optional>

#include "core/cpu/scratch.h"

namespace sheaf::detail::cpu {
namespace {

class RowPacker {
 public:
  RowPacker(const RowKernel& kernel, const Loop& loop)
      : kernel_(kernel),
        loop_(loop),
        outputs_(kernel.operands.outputs + kernel.operands.row_outputs),
        size_(static_cast<std::int64_t>(element_size(kernel.compute))),
        length_(columns_of(loop)),
        is_along_(goes_along()),
        block_(rows_in_block()) {
    arguments_.is_along = is_along_;
    arguments_.length = length_;
    const std::int64_t kept = is_along_ ? length_ + kernel.lanes : length_ * kernel.lanes;
    arguments_.kept = kernel.operands.keeps ? kept_.emplace(kept * size_).data : nullptr;
  }

  bool run(const Plane* planes, std::int64_t all_rows) {
    bool is_accepted = true;
    for (std::int64_t first = 0; first < all_rows; first += block_) {
      const std::int64_t rows = std::min(block_, all_rows - first);
      const bool is_in_place = are_short_and_side_by_side(planes) && rows % kernel_.lanes == 0;
      arguments_.step = is_along_ ? kernel_.lanes : (is_in_place ? planes[outputs_].column_stride : block_);
      for (int i = 0; i < loop_.count; ++i) {
        if (is_in_place && !is_per_row(i)) {
          arguments_.operands[i] = {planes[i].from(first, 0).data, kernel_.lanes, true};
        } else {
          prepare(i, planes[i].from(first, 0), rows, first == 0);
        }
      }
      arguments_.groups = is_along_ ? rows : (rows + kernel_.lanes - 1) / kernel_.lanes;
      is_accepted &= kernel_.run(arguments_);
      for (int i = 0; i < outputs_; ++i) {
        if (planes[i].data != nullptr && rooms_[i] && arguments_.operands[i].data == room(i))
          copy(i, planes[i].from(first, 0), packed(i), rows);
      }
    }
    return is_accepted;
  }

 private:
  std::int64_t height() const { return loop_.shape[loop_.rank - 2]; }
  std::int64_t room_bytes(int i) const { return (is_per_row(i) ? 1 : length_) * block_ * size_; }
  char* room(int i) { return (rooms_[i] ? *rooms_[i] : rooms_[i].emplace(room_bytes(i))).data; }
  bool is_per_row(int i) const {
    return i < outputs_ ? i >= kernel_.operands.outputs : i >= outputs_ + kernel_.operands.inputs;
  }

  bool goes_along() const {
    const std::int64_t* strides = loop_.operands[outputs_].strides;
    const bool are_side_by_side =
        strides[loop_.rank - 1] > 1 && strides[loop_.rank - 2] == 1 && height() >= kernel_.lanes;
    return length_ >= 4 * kernel_.lanes && !are_side_by_side;
  }

  /// Such rows need no packing. Longer ones would evict their own cache lines.
  bool are_short_and_side_by_side(const Plane* planes) const {
    bool are = !is_along_ && length_ <= 16;
    for (int i = 0; are && i < loop_.count; ++i) {
      are = is_per_row(i) || (planes[i].dtype == kernel_.compute && planes[i].row_stride == 1 &&
                              planes[i].column_stride == planes[outputs_].column_stride);
    }
    return are;
  }

  /// What stays in the L1 cache, but at least a cache line of rows that lie side by side.
  std::int64_t rows_in_block() const {
    if (!is_along_) return (std::min(std::clamp<std::int64_t>(2048 / length_, 16, 256), height()) + 15) / 16 * 16;
    const bool is_contiguous = loop_.operands[outputs_].strides[loop_.rank - 1] <= 1;
    return std::min(std::clamp<std::int64_t>(2048 / length_, is_contiguous ? 1 : 16, 256), height());
  }

  Plane packed(int i) {
    return is_along_ && !is_per_row(i) ? Plane{room(i), kernel_.compute, length_, 1}
                                       : Plane{room(i), kernel_.compute, 1, block_};
  }

  void copy(int i, const Plane& to, const Plane& from, std::int64_t rows) const {
    if (is_along_ && !is_per_row(i)) return copy_plane(to, from, rows, length_);
    copy_plane(to.transposed(), from.transposed(), is_per_row(i) ? 1 : length_, rows);
  }

  void prepare(int i, const Plane& plane, std::int64_t rows, bool is_first) {
    RowArguments::Operand& operand = arguments_.operands[i];
    if (is_along_ && plane.data != nullptr && plane.dtype == kernel_.compute &&
        (is_per_row(i) || plane.column_stride == 1)) {
      operand = {plane.data, plane.row_stride, true};
      return;
    }
    // An input that all rows share is packed once, and one row takes all that is not wanted.
    const bool is_one_row = i < outputs_ ? plane.data == nullptr : plane.row_stride == 0;
    operand = {room(i), is_one_row ? 0 : (is_along_ ? packed(i).row_stride : kernel_.lanes), !is_one_row};
    if (i < outputs_ || (is_one_row && !is_first)) return;
    if (is_one_row) rows = is_along_ ? 1 : kernel_.lanes;
    // No functor refuses a row of zeros.
    if (!is_along_ && rows % kernel_.lanes != 0) std::memset(room(i), 0, static_cast<std::size_t>(room_bytes(i)));
    copy(i, packed(i), or_immediate(plane, loop_.operands[i], kernel_.compute), rows);
  }

  const RowKernel& kernel_;
  const Loop& loop_;
  int outputs_;
  std::int64_t size_, length_;
  bool is_along_;
  std::int64_t block_;
  /// Only an operand that is packed gets room.
  std::optional<Scratch<char>> rooms_[RowOperands::most], kept_;
  RowArguments arguments_;
};

bool run_in_order(const RowKernel& kernel, const Loop& loop) {
  std::atomic<bool> is_accepted = true;
  parallel_for(rows_of(loop), 4 * columns_of(loop), [&](std::int64_t begin, std::int64_t end) {
    RowPacker packer(kernel, loop);
    for_each_rectangle(loop, {begin, end, 0, columns_of(loop)},
                       [&](const Plane* planes, std::int64_t rows, std::int64_t) {
                         if (!packer.run(planes, rows)) is_accepted = false;
                       });
  });
  return is_accepted;
}

}  // namespace

bool run_rows(const RowKernel& kernel, const Loop& loop) {
  return loop.rank > 2 ? run_in_order(kernel, with_best_rows(loop)) : run_in_order(kernel, loop);
}

}  // namespace sheaf::detail::cpu
