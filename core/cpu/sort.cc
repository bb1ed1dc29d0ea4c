// Comparisons mispredict half the time, so each way here avoids most of them.

#include <algorithm>
#include <array>
#include <utility>

#include "core/cpu/scratch.h"
#include "core/cpu/threads.h"
#include "core/jobs/backend.h"
#include "core/kernels/order.h"

namespace sheaf::detail::cpu {
namespace {

/// Sorts rows whose keys are `Key`s. An entry is a key with its position below it, so that any sort of them is stable.
template <class Key, class Entry>
class RowSorter {
 public:
  explicit RowSorter(const Sort& job)
      : length_(job.length),
        keep_(job.keep),
        selects_(keep_ <= length_ / 8),
        keys_(length_),
        entries_(selects_ ? 2 * keep_ + 16 : 2 * length_) {}

  /// To be filled before each `sort`.
  Key* keys() const { return keys_.data; }

  void sort(std::int64_t* positions) const {
    if (length_ <= 64 && keep_ == 1) return void(*positions = best_of_few());
    if (length_ <= 64 && !selects_) return rank(positions);
    const Entry* sorted = selects_ ? select() : sort_all();
    for (std::int64_t i = 0; i < keep_; ++i) positions[i] = static_cast<std::int64_t>(static_cast<Key>(sorted[i]));
  }

 private:
  static constexpr int key_bits = 8 * sizeof(Key);

  Entry entry(std::int64_t i) const { return Entry{keys_.data[i]} << key_bits | static_cast<Key>(i); }

  std::int64_t best_of_few() const {
    Entry best = entry(0);
    for (std::int64_t i = 1; i < length_; ++i) best = std::min(best, entry(i));
    return static_cast<std::int64_t>(static_cast<Key>(best));
  }

  /// Counts the keys that come before each.
  void rank(std::int64_t* positions) const {
    // Signed and in whole vectors, which the compiler likes best. The padding comes after every key.
    using Signed = std::make_signed_t<Key>;
    const int length = static_cast<int>(length_), padded = (length + 3) & -4;
    Signed keys[64];
    for (int i = 0; i < padded; ++i)
      keys[i] = static_cast<Signed>((i < length ? keys_.data[i] : ~Key{0}) ^ Key{1} << (key_bits - 1));
    int order[64];
    for (int i = 0; i < length; ++i) {
      int places[4] = {};
      for (int first = 0; first < padded; first += 4) {
#pragma omp simd
        for (int k = 0; k < 4; ++k)
          places[k] += (keys[first + k] < keys[i]) | ((keys[first + k] == keys[i]) & (first + k < i));
      }
      order[places[0] + places[1] + places[2] + places[3]] = i;
    }
    for (std::int64_t i = 0; i < keep_; ++i) positions[i] = order[i];
  }

  /// Collects the keys that beat the worst of the best so far. Soon few do.
  const Entry* select() const {
    Entry* best = entries_.data;
    if (keep_ <= 32) {
      for (std::int64_t i = 0; i < length_; ++i) {
        if (i >= keep_) {
          const auto worst = static_cast<Key>(best[keep_ - 1] >> key_bits);
          i = std::find_if(keys_.data + i, keys_.data + length_, [=](Key key) { return key < worst; }) - keys_.data;
          if (i == length_) break;
        }
        const Entry next = entry(i);
        std::int64_t place = std::min(i, keep_ - 1);
        for (; place > 0 && next < best[place - 1]; --place) best[place] = best[place - 1];
        best[place] = next;
      }
      return best;
    }
    Entry bar = ~Entry{0};
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < length_; ++i) {
      best[count] = entry(i);
      count += best[count] < bar ? 1 : 0;
      if (count < 2 * keep_ && i + 1 < length_) continue;
      std::nth_element(best, best + keep_ - 1, best + count);
      bar = best[keep_ - 1];
      count = keep_;
    }
    std::sort(best, best + keep_);
    return best;
  }

  /// A radix sort, from the lowest byte up, which passes over the bytes that all keys share.
  const Entry* sort_all() const {
    Entry *from = entries_.data, *to = from + length_;
    std::array<std::array<Key, 256>, sizeof(Key)> counts = {};
    for (std::int64_t i = 0; i < length_; ++i) {
      from[i] = entry(i);
      for (std::size_t byte = 0; byte < sizeof(Key); ++byte) ++counts[byte][keys_.data[i] >> 8 * byte & 255];
    }
    for (std::size_t byte = 0; byte < sizeof(Key); ++byte) {
      Key* next = counts[byte].data();
      if (next[keys_.data[0] >> 8 * byte & 255] == static_cast<Key>(length_)) continue;
      Key total = 0;
      for (Key& count : counts[byte]) total += std::exchange(count, total);
      for (const Entry x : std::span(from, from + length_))
        to[next[static_cast<Key>(x >> key_bits) >> 8 * byte & 255]++] = x;
      std::swap(from, to);
    }
    return from;
  }

  std::int64_t length_, keep_;
  bool selects_;
  Scratch<Key> keys_;
  Scratch<Entry> entries_;
};

template <class T, class Key, class Entry>
void sort_rows(const Sort& job, std::uint64_t lowest = 0) {
  const Key flip = job.descending ? ~Key{0} : 0;
  parallel_for(job.rows, 16 * job.length, [&, length = job.length](std::int64_t begin, std::int64_t end) {
    const RowSorter<Key, Entry> sorter(job);
    for (std::int64_t row = begin; row < end; ++row) {
      const T* values = job.keys.as<const T>() + row * length;
      std::transform(values, values + length, sorter.keys(),
                     [=](T x) { return static_cast<Key>(ordered_bits(x) - lowest) ^ flip; });
      sorter.sort(job.positions.as<std::int64_t>() + row * job.keep);
    }
  });
}

}  // namespace

void run(const Sort& job) {
  if (job.dtype == DType::f32 && job.length <= UINT32_MAX) return sort_rows<float, std::uint32_t, std::uint64_t>(job);
  if (job.dtype == DType::i64 && job.length <= UINT32_MAX) {
    // Integers are mostly small.
    const auto [low, high] = std::ranges::minmax(std::span(job.keys.as<const std::int64_t>(), job.rows * job.length));
    if (ordered_bits(high) - ordered_bits(low) <= UINT32_MAX)
      return sort_rows<std::int64_t, std::uint32_t, std::uint64_t>(job, ordered_bits(low));
  }
  with_compute_type(job.dtype, [&]<class T>(T) { sort_rows<T, std::uint64_t, __uint128_t>(job); });
}

}  // namespace sheaf::detail::cpu
