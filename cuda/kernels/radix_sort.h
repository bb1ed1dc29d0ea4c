#pragma once

#include <cstdint>

#include "cuda/queue.h"

namespace sheaf::detail::cu {

struct Pairs {
  std::uint64_t* keys;
  std::int64_t* values;
};

/// Room for `count` pairs, twice over, since a radix sort is never in place. Everything that sorts goes through this
/// one form, because each instance of CUB's sort is slow to compile and large.
class PairSorter {
 public:
  PairSorter(const Queue& queue, std::int64_t count);

  /// To be filled before `sort`, and read after it.
  Pairs pairs() const { return front_; }
  /// Stable, and by the lowest `bits` bits of the keys.
  void sort(const char* op, int bits);

 private:
  const Queue& queue_;
  std::int64_t count_;
  Scratch<std::uint64_t> keys_;
  Scratch<std::int64_t> values_;
  Pairs front_, back_;
};

}  // namespace sheaf::detail::cu
