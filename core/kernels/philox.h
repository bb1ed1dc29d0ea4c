#pragma once

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011), and how samples use its bits.
//
// Block `b` of a call is `philox(seed, stream, offset + b)`. It gives elements 4b to 4b + 3 of a tensor that computes
// in f32, one per word, and elements 2b and 2b + 1 of any other, one per pair of words. A normal sample turns each
// pair of neighbouring uniform ones into two by `box_muller`. So no element depends on how the work is divided.

#include <cstdint>

#include "core/kernels/convert.h"

namespace sheaf::detail {

struct PhiloxBlock {
  std::uint32_t words[4];

  SHEAF_INLINE std::uint64_t pair(int i) const { return std::uint64_t{words[2 * i + 1]} << 32 | words[2 * i]; }
};

SHEAF_INLINE PhiloxBlock philox(std::uint64_t seed, std::uint64_t stream, std::uint64_t block) {
  using Word = std::uint32_t;
  PhiloxBlock x = {{Word(block), Word(block >> 32), Word(stream), Word(stream >> 32)}};
  auto key0 = Word(seed), key1 = Word(seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9U, key1 += 0xbb67ae85U) {
    const std::uint64_t p = std::uint64_t{0xd2511f53U} * x.words[0], q = std::uint64_t{0xcd9e8d57U} * x.words[2];
    x = {{Word(q >> 32) ^ x.words[1] ^ key0, Word(q), Word(p >> 32) ^ x.words[3] ^ key1, Word(p)}};
  }
  return x;
}

/// Elements per block for a tensor that stores `T`.
template <class T>
inline constexpr int samples_per_block = sizeof(ComputeType<T>) == 4 ? 4 : 2;

/// Element `i` of a block as a uniform number in [0, 1), with no more bits than `T` holds, so none rounds up to 1.
template <class T>
SHEAF_INLINE ComputeType<T> uniform_sample(const PhiloxBlock& block, int i) {
  if constexpr (std::same_as<T, double>) {
    return static_cast<double>(static_cast<std::int64_t>(block.pair(i) >> 11)) * 0x1p-53;
  } else {
    constexpr int bits = std::same_as<T, float> ? 24 : (std::same_as<T, Half> ? 11 : 8);
    return static_cast<float>(static_cast<int>(block.words[i] >> (32 - bits))) * (1.F / (1 << bits));
  }
}

/// Element `i` of a block as an integer in [low, low + range). The bias is under range / 2^64.
SHEAF_INLINE std::int64_t integer_sample(const PhiloxBlock& block, int i, std::int64_t low, std::uint64_t range) {
  const auto scaled = static_cast<std::uint64_t>(static_cast<__uint128_t>(block.pair(i)) * range >> 64);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(low) + scaled);
}

}  // namespace sheaf::detail
