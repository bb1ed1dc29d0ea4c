#pragma once

// Gathers many small copies into one kernel, for the ops that would otherwise launch one for each part or leaf.

#include <optional>

#include "core/jobs/kinds.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

/// A tensor seen as rows: its first axes number them, and the others are contiguous within one. In bytes.
struct Rows {
  static std::optional<Rows> of(const TensorImpl& x, int row_axes) {
    if (row_axes != 0 || !x.is_contiguous) return of_strided(x, row_axes);
    return Rows{1, 0, x.bytes()};
  }
  static std::optional<Rows> of_strided(const TensorImpl& x, int row_axes);

  std::int64_t count, step, bytes;
};

/// The copies happen by the time `flush` returns, and until then their tensors must stay alive and unread.
class RowCopier {
 public:
  explicit RowCopier(const char* op) : op_(op) {}

  /// Has the copies that follow read or, with `scatters`, write these rows out of `size`. The positions are contiguous
  /// i64 on their device, and have passed `check_positions`.
  void choose(const Tensor& positions, std::int64_t size, bool scatters = false);
  void add(Device device, const RowCopy& copy) {
    if (copy.rows == 0 || copy.bytes == 0) return;
    if (device != device_ || copies_.size() == copies_.capacity()) start(device);
    copies_.emplace_back() = copy;  // `push_back` would build it on the stack first.
  }
  void flush();

 private:
  void start(Device device);

  const char* op_;
  Device device_;
  Tensor positions_;
  std::int64_t size_ = 0;
  bool scatters_ = false;
  PoolVector<RowCopy> copies_;
};

}  // namespace sheaf::detail
