#pragma once

// The fast way through a Loop: rows of one type, 128 bits at a time.
//
// These kernels are bound by memory. One 128-bit instruction does the work of four or eight narrow ones and keeps as
// many times the bytes in flight, which is what it takes to fill the bus.

#include "core/jobs/kinds.h"
#include "core/kernels/convert.h"
#include "core/kernels/divisor.h"
#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {

inline constexpr int pack_bytes = 16;

/// Elements of `T` in 128 bits.
template <class T>
inline constexpr int pack_size = pack_bytes / sizeof(T);

/// Neighbouring elements. The alignment is what lets the compiler move them in one instruction.
template <class T, int Size = pack_size<T>>
struct alignas(Size * sizeof(T) < pack_bytes ? Size * sizeof(T) : pack_bytes) Pack {
  T lanes[Size];
};

SHEAF_INLINE bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % pack_bytes == 0; }

/// Reads `Size` elements and converts them to the compute type.
template <int Size, class Stored>
__device__ __forceinline__ Pack<ComputeType<Stored>, Size> load_pack(const Stored* from) {
  const Pack<Stored, Size> stored = *reinterpret_cast<const Pack<Stored, Size>*>(from);
  Pack<ComputeType<Stored>, Size> values;
  for (int i = 0; i < Size; ++i) values.lanes[i] = convert<ComputeType<Stored>>(stored.lanes[i]);
  return values;
}

template <class Stored, class T, int Size>
__device__ __forceinline__ void store_pack(Stored* to, const Pack<T, Size>& values) {
  Pack<Stored, Size> stored;
  for (int i = 0; i < Size; ++i) stored.lanes[i] = convert<Stored>(values.lanes[i]);
#ifdef __CUDA_ARCH__
  // nvcc may otherwise store halves two at a time.
  if constexpr (HalfPrecision<Stored> && Size == 8) return __stwb(reinterpret_cast<uint4*>(to), bits_as<uint4>(stored));
#endif
  *reinterpret_cast<Pack<Stored, Size>*>(to) = stored;
}

/// Whether `data` is the start of four elements that one instruction can move.
SHEAF_INLINE bool is_quad_aligned(const void* data, std::size_t element_bytes) {
  return reinterpret_cast<std::uintptr_t>(data) % (element_bytes < 4 ? 4 * element_bytes : pack_bytes) == 0;
}

/// Whether a PackedLoop can walk `loop`: at most two axes, rows of whole packs, and inputs that are either aligned
/// rows of `dtype` or the same all along a row. A misaligned access would kill the process's CUDA context.
inline bool is_packable(const Loop& loop, DType dtype) {
  const int last = loop.rank - 1;
  const auto size = static_cast<std::int64_t>(pack_bytes / element_size(dtype));
  if (loop.rank > 2 || loop.shape[last] % size != 0) return false;
  for (int i = 0; i < loop.count; ++i) {
    const LoopOperand& operand = loop.operands[i];
    if (operand.data == nullptr) continue;
    if (i > 0 && operand.dtype != dtype) return false;
    if (i > 0 && operand.strides[last] == 0) continue;
    if (operand.strides[last] != 1 || !is_aligned(operand.data)) return false;
    if (loop.rank == 2 && operand.strides[0] % size != 0) return false;
  }
  return true;
}

/// A loop that `is_packable`, as a kernel argument.
template <class Stored, int Operands>
struct PackedLoop {
  using T = ComputeType<Stored>;
  static constexpr int size = pack_size<Stored>;
  using Values = Pack<T, size>;

  struct Place {
    std::int64_t row, column;
  };

  struct Rows {
    void* data;
    std::int64_t stride;
    bool is_broadcast;
    T immediate;
  };

  explicit PackedLoop(const Loop& loop) : packs(loop.numel / size), packs_per_row(loop.shape[loop.rank - 1] / size) {
    for (int i = 0; i < loop.count; ++i) {
      const LoopOperand& from = loop.operands[i];
      operands[i] = {from.data, loop.rank == 2 ? from.strides[0] : 0, from.strides[loop.rank - 1] == 0,
                     from.data == nullptr ? static_cast<T>(from.real) : T(0)};
    }
  }

  __device__ __forceinline__ Place locate(std::int64_t pack) const {
    const std::int64_t row = packs_per_row.quotient_of(pack);
    return {row, (pack - row * packs_per_row.value) * size};
  }

  __device__ __forceinline__ Values load(int i, Place place) const {
    const Rows& rows = operands[i];
    const auto* data = static_cast<const Stored*>(rows.data);
    if (!rows.is_broadcast) return load_pack<size>(data + place.row * rows.stride + place.column);
    const T value = data == nullptr ? rows.immediate : convert<T>(data[place.row * rows.stride]);
    Values values;
    for (T& lane : values.lanes) lane = value;
    return values;
  }

  template <class Result = Stored>
  __device__ __forceinline__ void store(Place place, const Values& values) const {
    store_pack(static_cast<Result*>(operands[0].data) + place.row * operands[0].stride + place.column, values);
  }

  std::int64_t packs;
  Divisor packs_per_row;
  Rows operands[Operands] = {};
};

/// Runs a Map on a 128-bit kernel. Returns false, having queued nothing, if there is none for its types and layout.
bool map_packed(const Queue& queue, MapOp op, DType compute, const Loop& loop);

}  // namespace sheaf::detail::cu
