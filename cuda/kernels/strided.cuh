#pragma once

// The general way through a Loop: any rank, strides and types, one element at a time.

#include "core/jobs/loop.h"
#include "core/kernels/convert.h"
#include "core/kernels/divisor.h"
#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {

/// `with_type` for a kernel. All threads take the same branch, so it costs little and saves a kernel per type.
template <class F>
__device__ __forceinline__ auto on_type(DType dtype, F f) {
  switch (dtype) {
    case DType::boolean: return f(bool{});
    case DType::u8: return f(std::uint8_t{});
    case DType::i32: return f(std::int32_t{});
    case DType::i64: return f(std::int64_t{});
    case DType::f16: return f(Half{});
    case DType::bf16: return f(BFloat16{});
    case DType::f32: return f(float{});
    default: return f(double{});
  }
}

template <class T>
__device__ T load_as(const void* data, DType dtype, std::int64_t offset) {
  return on_type(dtype, [&](auto type) { return convert<T>(static_cast<const decltype(type)*>(data)[offset]); });
}

template <class T>
__device__ void store_as(void* data, DType dtype, std::int64_t offset, T value) {
  on_type(dtype, [&](auto type) { static_cast<decltype(type)*>(data)[offset] = convert<decltype(type)>(value); });
}

/// A Loop's first `Operands` operands, as a kernel argument. Those that the loop lacks read as 0.
template <int Operands>
struct StridedLoop {
  /// Where one element of the loop lies in each operand.
  struct Place {
    std::int64_t offsets[Operands];
  };

  explicit StridedLoop(const Loop& loop) : numel(loop.numel), rank(loop.rank) {
    for (int axis = 1; axis < rank; ++axis) shape[axis] = Divisor(std::max<std::int64_t>(loop.shape[axis], 1));
    std::copy_n(loop.operands, std::min(loop.count, Operands), operands);
  }

  __device__ __forceinline__ Place locate(std::int64_t element) const {
    Place place = {};
    for (int axis = rank - 1; axis >= 0; --axis) {
      // The outermost axis needs no division, so a contiguous loop has none.
      const std::int64_t outer = axis == 0 ? 0 : shape[axis].quotient_of(element),
                         step = element - outer * shape[axis].value;
      for (int i = 0; i < Operands; ++i) place.offsets[i] += step * operands[i].strides[axis];
      element = outer;
    }
    return place;
  }

  template <class T>
  __device__ __forceinline__ T load(int i, const Place& place) const {
    if (operands[i].data != nullptr) return load_as<T>(operands[i].data, operands[i].dtype, place.offsets[i]);
    return std::integral<T> ? static_cast<T>(operands[i].integer) : static_cast<T>(operands[i].real);
  }

  template <class T>
  __device__ __forceinline__ void store(const Place& place, T value) const {
    store_as(operands[0].data, operands[0].dtype, place.offsets[0], value);
  }

  std::int64_t numel;
  int rank;
  Divisor shape[max_rank];
  LoopOperand operands[Operands] = {};
};

}  // namespace sheaf::detail::cu
