#pragma once

// What a kernel sees, for the host compiler. Only one simulated thread runs at a time, so these are plain globals.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are CUDA's names.

#undef __grid_constant__
#define __grid_constant__
// A static variable could not be filled with NaN for each block.
#undef __shared__
#define __shared__ static_assert(false, "use block_shared<T>()");

inline uint3 threadIdx, blockIdx, blockDim, gridDim;

/// Every thread of the block must reach the same one.
void __syncthreads(int line = __builtin_LINE());
inline void __threadfence() {}
inline void __threadfence_system() {}

inline unsigned atomicCAS(unsigned* word, unsigned expected, unsigned value) {
  return std::exchange(*word, *word == expected ? value : *word);
}

inline unsigned atomicInc(unsigned* word, unsigned limit) {
  return std::exchange(*word, *word >= limit ? 0 : *word + 1);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

namespace sheaf::simulator {

inline constexpr int ballot = -1;

/// Waits until every lane that `mask` names has made this call on this line, with this mask. Returns the `bits` of lane
/// `source`, which must be one of them, or for a `ballot` the lanes whose bits are not 0.
std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t bits, int source, int line);

inline int own_lane() { return static_cast<int>(threadIdx.x % 32); }

template <class T>
T shuffle(unsigned mask, T value, int source, int line) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4, "CUDA shuffles numbers of 32 or 64 bits");
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange_in_warp(mask, bits, source, line);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace sheaf::simulator

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32, int line = __builtin_LINE()) {
  return sheaf::simulator::shuffle(mask, value, sheaf::simulator::own_lane() / width * width + lane % width, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32, int line = __builtin_LINE()) {
  const int own = sheaf::simulator::own_lane();
  return sheaf::simulator::shuffle(mask, value, own % width < distance ? own : own - distance, line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
  return sheaf::simulator::shuffle(mask, value, sheaf::simulator::own_lane() ^ bits, line);
}

inline unsigned __ballot_sync(unsigned mask, bool condition, int line = __builtin_LINE()) {
  return static_cast<unsigned>(
      sheaf::simulator::exchange_in_warp(mask, condition ? 1 : 0, sheaf::simulator::ballot, line));
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sheaf::simulator {

/// Counts the blocks that have started.
inline std::uint64_t block_serial = 0;

template <class T>
T& block_shared() {
  static_assert(sizeof(T) <= 48 << 10, "more shared memory needs an opt-in");
  alignas(T) static unsigned char storage[sizeof(T)];
  static std::uint64_t filled_for = 0;
  if (std::exchange(filled_for, block_serial) != block_serial) std::memset(storage, 0xff, sizeof storage);
  return *reinterpret_cast<T*>(storage);
}

/// Queues `thread`, to be called once for each thread of the grid.
cudaError_t launch_grid(const cudaLaunchConfig_t& config, std::function<void()> thread);

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
                          const Arguments&... arguments) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an argument may be a pointer.
  static_assert((sizeof(Parameters) + ... + 0) <= 32764, "too many bytes of kernel arguments");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "kernel arguments are copied as bytes");
  return launch_grid(config, [kernel, arguments...] { kernel(arguments...); });
}

}  // namespace sheaf::simulator
