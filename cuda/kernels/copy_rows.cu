// Many copies in one launch: the parts of a `cat`, or the leaves of a TensorDict.
//
// Each is usually a few kilobytes, far too little to pay for a launch of its own. As for Adam, their table travels in
// the kernel's arguments. Every copy gets the same number of blocks, and moves in the widest units that it allows.

#include "core/jobs/backend.h"
#include "cuda/kernels/packed.cuh"
#include "cuda/kernels/report_fault.cuh"

namespace sheaf::detail::cu {
namespace {

/// Arguments are copied at every launch, so most use the small table. The large one needs CUDA 12.1.
constexpr std::size_t few_copies = 16, many_copies = CUDART_VERSION >= 12010 ? RowCopies::most : 80;

/// A RowCopy with bare addresses, since room in the arguments is short.
struct BareCopy {
  char *to, *from;
  std::int64_t to_step, from_step, rows, bytes;
};

template <std::size_t Capacity>
struct CopyTable {
  const char* op;
  Fault* fault;
  const std::int64_t* positions;
  std::int64_t size;
  bool scatters;
  unsigned blocks_each;
  BareCopy copies[Capacity];
};

/// 16, 4 or 1.
SHEAF_INLINE int unit_of(const BareCopy& copy) {
  const auto bits = reinterpret_cast<std::uintptr_t>(copy.to) | reinterpret_cast<std::uintptr_t>(copy.from) |
                    static_cast<std::uintptr_t>(copy.to_step | copy.from_step | copy.bytes);
  return bits % pack_bytes == 0 ? pack_bytes : (bits % 4 == 0 ? 4 : 1);
}

/// The table has no room for a Divisor each, but 32 bits nearly always do.
__device__ __forceinline__ std::int64_t narrow_quotient(std::int64_t a, std::int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<unsigned>(a) / static_cast<unsigned>(b) : a / b;
}

template <class Unit, std::size_t Capacity>
__device__ __forceinline__ void copy_units(const CopyTable<Capacity>& table, const BareCopy& copy) {
  const std::int64_t width = copy.bytes / std::int64_t{sizeof(Unit)},
                     step = std::int64_t{table.blocks_each} * blockDim.x;
  for (std::int64_t item = std::int64_t{blockIdx.x % table.blocks_each} * blockDim.x + threadIdx.x;
       item < copy.rows * width; item += step) {
    const std::int64_t row = copy.rows == 1 ? 0 : narrow_quotient(item, width), column = item - row * width;
    std::int64_t place = row;
    if (table.positions != nullptr) {
      place = table.positions[row];
      if (place < -table.size || place >= table.size) {
        report_fault(table.fault, table.op, place, table.size);
        continue;
      }
      if (place < 0) place += table.size;
    }
    reinterpret_cast<Unit*>(copy.to + (table.scatters ? place : row) * copy.to_step)[column] =
        reinterpret_cast<const Unit*>(copy.from + (table.scatters ? row : place) * copy.from_step)[column];
  }
}

template <std::size_t Capacity>
__global__ void copy_rows_kernel(const __grid_constant__ CopyTable<Capacity> table) {
  const BareCopy& copy = table.copies[blockIdx.x / table.blocks_each];
  switch (unit_of(copy)) {
    case pack_bytes: return copy_units<Pack<std::uint32_t>>(table, copy);
    case 4: return copy_units<std::uint32_t>(table, copy);
    default: return copy_units<std::uint8_t>(table, copy);
  }
}

template <std::size_t Capacity>
void launch_copies(const Queue& queue, const RowCopies& job, std::span<const RowCopy> copies) {
  CopyTable<Capacity> table{
      job.op, queue.gpu.fault(), job.positions.as<const std::int64_t>(), job.size, job.scatters, 0, {}};
  std::int64_t most_units = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const RowCopy& copy = copies[i];
    table.copies[i] = {copy.to.as<char>(), copy.from.as<char>(), copy.to_step, copy.from_step, copy.rows, copy.bytes};
    most_units = std::max(most_units, copy.rows * copy.bytes / unit_of(table.copies[i]));
  }
  const Grid each = grid_for(queue, most_units);
  table.blocks_each = static_cast<unsigned>(each.blocks);
  launch(job.op, queue, {each.blocks * std::ssize(copies), each.threads}, copy_rows_kernel<Capacity>, table);
}

}  // namespace

void run(const RowCopies& job) {
  const Queue queue(job.device);
  for (std::size_t done = 0; done < job.copies.size(); done += many_copies) {
    const auto copies = job.copies.subspan(done, std::min(many_copies, job.copies.size() - done));
    (copies.size() <= few_copies ? launch_copies<few_copies> : launch_copies<many_copies>)(queue, job, copies);
  }
}

}  // namespace sheaf::detail::cu
