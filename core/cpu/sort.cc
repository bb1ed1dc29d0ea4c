#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/cpu/threads.h"
#include "core/jobs/backend.h"
#include "core/kernels/convert.h"
#include "sheaf/pool_allocator.h"

namespace sheaf::detail::cpu {
namespace {

/// Ties go by position, which makes any sort stable.
struct Entry {
  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }

  std::uint64_t key;
  std::int64_t position;
};

/// An unsigned integer that is in the same order.
template <class T>
std::uint64_t ordered_bits(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::integral<T>) {
    return static_cast<std::uint64_t>(value) ^ sign;
  } else {
    const auto bits = std::bit_cast<std::uint64_t>(value == 0 ? 0.0 : double{value});
    return (bits & sign) != 0 ? ~bits : bits | sign;
  }
}

/// Comparisons mispredict half the time. So a long row is first dealt into buckets of equal width, which leaves few
/// to make where keys are evenly spread, as those of `randperm` are.
void sort_into(Entry* sorted, const Entry* row, std::int64_t length) {
  constexpr int bucket_bits = 12;
  if (length < 512) return std::sort(sorted, std::copy_n(row, length, sorted));
  std::uint64_t lowest = row->key, highest = row->key;
  for (const Entry& entry : std::span(row, row + length))
    lowest = std::min(lowest, entry.key), highest = std::max(highest, entry.key);
  const int shift = std::max(static_cast<int>(std::bit_width(highest - lowest)) - bucket_bits, 0);
  std::array<std::int64_t, 1 << bucket_bits> next = {};
  for (const Entry& entry : std::span(row, row + length)) ++next[(entry.key - lowest) >> shift];
  std::int64_t total = 0;
  for (std::int64_t& count : next) total += std::exchange(count, total);
  for (const Entry& entry : std::span(row, row + length)) sorted[next[(entry.key - lowest) >> shift]++] = entry;
  std::int64_t start = 0;
  for (const std::int64_t end : next) {
    if (end - start > 1) std::sort(sorted + start, sorted + end);
    start = end;
  }
}

template <class T>
void sort_rows(const Sort& job) {
  PoolVector<Entry> entries(static_cast<std::size_t>(2 * job.rows * job.length));
  const std::uint64_t flip = job.descending ? ~std::uint64_t{0} : 0;
  parallel_for(job.rows, 16 * job.length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t start = begin * job.length; start < end * job.length; start += job.length) {
      Entry *row = entries.data() + 2 * start, *sorted = row + job.length;
      for (std::int64_t i = 0; i < job.length; ++i)
        row[i] = {ordered_bits(job.keys.as<const T>()[start + i]) ^ flip, i};
      sort_into(sorted, row, job.length);
      for (std::int64_t i = 0; i < job.length; ++i) job.positions.as<std::int64_t>()[start + i] = sorted[i].position;
    }
  });
}

}  // namespace

void run(const Sort& job) {
  with_compute_type(job.dtype, [&]<class T>(T) { sort_rows<T>(job); });
}

}  // namespace sheaf::detail::cpu
