#pragma once

// A stand-in that holds a kernel to CUB's contract: the result is valid in thread 0 only, and the storage may be used
// again only after a barrier.

#include "tests/simulator/device_code.h"
#include "tests/simulator/machine.h"

namespace cub {

template <class T, int Threads>
class BlockReduce {
 public:
  struct TempStorage {
    T values[Threads];
  };

  explicit BlockReduce(TempStorage& storage) : values_(storage.values) {}

  template <class Op>
  T Reduce(T value, Op op) {  // NOLINT(readability-identifier-naming)
    sheaf::simulator::require(blockDim.x == Threads, "BlockReduce was declared for another size of block");
    values_[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x != 0) {
      std::memset(&value, 0xff, sizeof value);
      return value;
    }
    for (int step = 1; step < Threads; step *= 2) {
      for (int i = 0; i + step < Threads; i += 2 * step) values_[i] = op(values_[i], values_[i + step]);
    }
    return values_[0];
  }

 private:
  T* values_;
};

}  // namespace cub
