#include "core/cpu/rows.h"

#include <atomic>
#include <cstring>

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
        block_(rows_in_block()),
        memory_(size_ *
                (loop.count * block_ * length_ + (is_along_ ? length_ + kernel.lanes : length_ * kernel.lanes))) {
    arguments_.is_along = is_along_;
    arguments_.length = length_;
    arguments_.step = is_along_ ? kernel.lanes : block_;
    arguments_.kept = room(loop.count);
  }

  bool run(const Plane* planes, std::int64_t all_rows) {
    bool is_accepted = true;
    for (std::int64_t first = 0; first < all_rows; first += block_) {
      const std::int64_t rows = std::min(block_, all_rows - first);
      for (int i = 0; i < loop_.count; ++i) prepare(i, planes[i].from(first, 0), rows, first == 0);
      arguments_.groups = is_along_ ? rows : (rows + kernel_.lanes - 1) / kernel_.lanes;
      is_accepted &= kernel_.run(arguments_);
      for (int i = 0; i < outputs_; ++i) {
        if (planes[i].data != nullptr && arguments_.operands[i].data == room(i))
          copy(i, planes[i].from(first, 0), packed(i), rows);
      }
    }
    return is_accepted;
  }

 private:
  std::int64_t height() const { return loop_.shape[loop_.rank - 2]; }
  char* room(int i) const { return memory_.data + i * block_ * length_ * size_; }
  bool is_per_row(int i) const {
    return i < outputs_ ? i >= kernel_.operands.outputs : i >= outputs_ + kernel_.operands.inputs;
  }

  bool goes_along() const {
    const std::int64_t* strides = loop_.operands[outputs_].strides;
    const bool are_side_by_side =
        strides[loop_.rank - 1] > 1 && strides[loop_.rank - 2] == 1 && height() >= kernel_.lanes;
    return length_ >= 4 * kernel_.lanes && !are_side_by_side;
  }

  /// What stays in the L1 cache, but at least a cache line of rows that lie side by side.
  std::int64_t rows_in_block() const {
    if (!is_along_) return (std::min(std::clamp<std::int64_t>(2048 / length_, 16, 256), height()) + 15) / 16 * 16;
    const bool is_contiguous = loop_.operands[outputs_].strides[loop_.rank - 1] <= 1;
    return std::min(std::clamp<std::int64_t>(2048 / length_, is_contiguous ? 1 : 16, 256), height());
  }

  Plane packed(int i) const {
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
    const bool is_shared = i < outputs_ ? plane.data == nullptr : plane.row_stride == 0;
    operand = {room(i), is_shared ? 0 : (is_along_ ? packed(i).row_stride : kernel_.lanes), !is_shared};
    if (i < outputs_ || (is_shared && !is_first)) return;
    if (is_shared) rows = is_along_ ? 1 : kernel_.lanes;
    // No functor refuses a row of zeros.
    if (!is_along_ && rows % kernel_.lanes != 0)
      std::memset(room(i), 0, static_cast<std::size_t>((is_per_row(i) ? 1 : length_) * block_ * size_));
    copy(i, packed(i), or_immediate(plane, loop_.operands[i], kernel_.compute), rows);
  }

  const RowKernel& kernel_;
  const Loop& loop_;
  int outputs_;
  std::int64_t size_, length_;
  bool is_along_;
  std::int64_t block_;
  Scratch<char> memory_;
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
