#pragma once

// One launch over many tensors.
//
// A small network has a dozen tensors of a few thousand elements, so a launch for each would take longer than the
// work. Instead the table of their addresses travels in the kernel's arguments, which needs no upload, and each block
// looks up the tile that is its own.

#include <span>

#include "cuda/kernels/packed.cuh"

namespace sheaf::detail::cu {

inline constexpr int tile_elements = 8 * block_threads;

/// A `Slot` has a `numel` and bare addresses, in at most 48 bytes, since room in the arguments is short.
template <class Slot, int Capacity>
struct List {
  /// The block's part of its slot.
  struct Tile {
    /// Calls `work(size, at)` for this thread's share: on packs of `Size` if it `has_packs`, and on single
    /// elements for the rest.
    template <int Size, class Work>
    __device__ __forceinline__ void for_each(bool has_packs, Work work) const {
      const std::int64_t tail = has_packs ? end - end % Size : begin, thread = threadIdx.x;
      for (std::int64_t i = begin + thread * Size; i < tail; i += std::int64_t{block_threads} * Size)
        work(std::integral_constant<int, Size>(), i);
      for (std::int64_t i = tail + thread; i < end; i += block_threads) work(std::integral_constant<int, 1>(), i);
    }

    const Slot& slot;
    std::int64_t begin, end;
  };

  __device__ __forceinline__ Tile tile() const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_block[middle] <= blockIdx.x) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const std::int64_t begin = std::int64_t{blockIdx.x - first_block[low]} * tile_elements, numel = slots[low].numel;
    return {slots[low], begin, begin + tile_elements < numel ? begin + tile_elements : numel};
  }

  int count;
  unsigned blocks;
  Slot slots[Capacity];
  unsigned first_block[Capacity];
};

/// Calls `launch(list)` on as few Lists as hold `bare(item)` for all items.
template <class Item, class Bare, class Launch>
void for_each_list(std::span<const Item> items, Bare bare, Launch launch) {
  // Arguments are copied at every launch, so most use the small table. The large one needs CUDA 12.1.
  constexpr int small_table = 32, large_table = CUDART_VERSION >= 12010 ? 600 : 76;
  using Slot = decltype(bare(items[0]));
  const auto fill = [&](auto list, std::span<const Item> some) {
    for (const Item& item : some) {
      list.first_block[list.count] = list.blocks;
      list.slots[list.count++] = bare(item);
      list.blocks += static_cast<unsigned>(ceil_div(item.numel, tile_elements));
    }
    launch(list);
  };
  for (std::size_t done = 0; done < items.size(); done += large_table) {
    const auto some = items.subspan(done, std::min<std::size_t>(large_table, items.size() - done));
    some.size() <= small_table ? fill(List<Slot, small_table>{}, some) : fill(List<Slot, large_table>{}, some);
  }
}

}  // namespace sheaf::detail::cu
