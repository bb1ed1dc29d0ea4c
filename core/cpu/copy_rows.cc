#include <bit>
#include <cstring>

#include "core/cpu/rectangles.h"
#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/copy_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// For at least 128 bytes. From 2 KiB on, `memcpy` turns to an instruction that some processors run several times
/// slower when its two sides are not aligned alike, as is usual for rows that are cut or joined.
SHEAF_INLINE void copy_wide(char* to, const char* from, std::size_t bytes) {
  if (bytes > 32 << 10) return void(std::memcpy(to, from, bytes));
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr hn::ScalableTag<std::uint8_t> tag;
  const auto line = [&](std::size_t start) __attribute__((always_inline)) {
    for (std::size_t i = start; i != start + 64; i += hn::MaxLanes(tag))
      hn::StoreU(hn::LoadU(tag, reinterpret_cast<const std::uint8_t*>(from) + i), tag,
                 reinterpret_cast<std::uint8_t*>(to) + i);
  };
  // The first and the last overlap their neighbours, so that the rest store whole cache lines.
  line(0);
  for (std::size_t start = 64 - reinterpret_cast<std::uintptr_t>(to) % 64; start + 64 < bytes; start += 64) line(start);
  line(bytes - 64);
}

/// Rows of `Size` to `2 * Size` bytes go as two moves that overlap, since narrow rows are common and a call costs
/// more. With a `Size` of 0, rows are wider.
template <std::size_t Size>
void copy_sized(const RowCopy copy, const Chosen chosen, std::int64_t begin, std::int64_t end) {
  const auto [positions, size, scatters] = chosen;
  const auto bytes = static_cast<std::size_t>(copy.bytes);
  for (std::int64_t row = begin; row < end; ++row) {
    const std::int64_t place = positions == nullptr ? row : positions[row] + (positions[row] < 0 ? size : 0);
    char* to = copy.to.as<char>() + (scatters ? place : row) * copy.to_step;
    const char* from = copy.from.as<const char>() + (scatters ? row : place) * copy.from_step;
    Size != 0 ? void(std::memcpy(to, from, Size)) : copy_wide(to, from, bytes);
    if (Size != 0 && bytes != Size) std::memcpy(to + bytes - Size, from + bytes - Size, Size);
  }
}

}  // namespace

void copy_some_rows(const RowCopy& copy, const Chosen& chosen, std::int64_t begin, std::int64_t end) {
  static constexpr decltype(&copy_sized<0>) by_bit_width[] = {
      copy_sized<1>, copy_sized<2>, copy_sized<4>, copy_sized<8>, copy_sized<16>, copy_sized<32>, copy_sized<64>};
  (copy.bytes < 128 ? by_bit_width[std::bit_width(static_cast<unsigned>(copy.bytes)) - 1] : copy_sized<0>)(copy, chosen,
                                                                                                           begin, end);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(copy_some_rows);

void copy_rows(const RowCopy& copy) { HWY_DYNAMIC_DISPATCH(copy_some_rows)(copy, {}, 0, copy.rows); }

void run(const RowCopies& job) {
  for (const RowCopy& copy : job.copies) {
    if (copy.rows == 1 && copy.bytes < 2048 && job.positions.data == nullptr) {
      std::memcpy(copy.to.data, copy.from.data, static_cast<std::size_t>(copy.bytes));
      continue;
    }
    // Positions may repeat, so writes to them go in order, on one thread.
    parallel_for(copy.rows, job.scatters ? 0 : copy.bytes / 4 + 1, [&](std::int64_t begin, std::int64_t end) {
      HWY_DYNAMIC_DISPATCH(copy_some_rows)
      (copy, {job.positions.as<const std::int64_t>(), job.size, job.scatters}, begin, end);
    });
  }
}

}  // namespace sheaf::detail::cpu
#endif
