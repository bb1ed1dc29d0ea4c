#include <atomic>

#include "core/cpu/simd.h"
#include "core/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/random.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// This builds on it.
#include "core/kernels/box_muller-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int batch = 64;

/// A loop of its own, which the compiler can spread over lanes.
HWY_NOINLINE void draw_blocks(const PhiloxState state, std::int64_t first, int count, PhiloxBlock* out) {
  for (int b = 0; b < count; ++b)
    out[b] = philox(state.seed, state.stream, state.offset + static_cast<std::uint64_t>(first + b));
}

template <class Stored, class T = ComputeType<Stored>>
void fill_normal(const Random& job, const PhiloxState& state, std::int64_t begin, std::int64_t end) {
  constexpr int pairs_per_block = samples_per_block<Stored> / 2;
  auto* out = job.out.as<Stored>();
  for (std::int64_t first = begin; first < end; first += batch) {
    const auto blocks = static_cast<int>(std::min<std::int64_t>(batch, end - first));
    const int pairs = blocks * pairs_per_block;
    T even[batch * pairs_per_block + lanes_of<T>], odd[batch * pairs_per_block + lanes_of<T>];
    PhiloxBlock bits[batch];
    draw_blocks(state, first, blocks, bits);
    for (int b = 0; b < blocks; ++b) {
      for (int i = 0; i < pairs_per_block; ++i) {
        even[b * pairs_per_block + i] = uniform_sample<T>(bits[b], 2 * i);
        odd[b * pairs_per_block + i] = uniform_sample<T>(bits[b], 2 * i + 1);
      }
    }
    Pack<T>(0).store(even + pairs);
    Pack<T>(0).store(odd + pairs);
    for (int i = 0; i < pairs; i += lanes_of<T>) {
      Pack<T> u = load(even + i), v = load(odd + i);
      box_muller(u, v);
      u.store(even + i);
      v.store(odd + i);
    }
    const std::int64_t start = first * samples_per_block<Stored>,
                       count = std::min<std::int64_t>(2 * pairs, job.numel - start);
    for (std::int64_t i = 0; i < count / 2; ++i) {
      out[start + 2 * i] = convert<Stored>(even[i]);
      out[start + 2 * i + 1] = convert<Stored>(odd[i]);
    }
    if (count % 2 != 0) out[start + count - 1] = convert<Stored>(even[count / 2]);
  }
}

template <class Stored>
void fill_uniform(const Random& job, const PhiloxState& state, std::int64_t begin, std::int64_t end) {
  const std::uint64_t count = job.stored_count.data ? *job.stored_count.as<const std::uint64_t>() : job.count;
  constexpr int per_block = samples_per_block<Stored>;
  for (std::int64_t first = begin; first < end; first += batch) {
    const auto blocks = static_cast<int>(std::min<std::int64_t>(batch, end - first));
    PhiloxBlock bits[batch];
    draw_blocks(state, first, blocks, bits);
    Stored samples[batch * per_block];
    for (int b = 0; b < blocks; ++b) {
      for (int i = 0; i < per_block; ++i) {
        if constexpr (std::integral<Stored>)
          samples[b * per_block + i] = integer_sample(bits[b], i, job.low, count);
        else
          samples[b * per_block + i] = convert<Stored>(uniform_sample<Stored>(bits[b], i));
      }
    }
    const std::int64_t start = first * per_block;
    std::copy_n(samples, std::min<std::int64_t>(blocks * per_block, job.numel - start), job.out.as<Stored>() + start);
  }
}

}  // namespace

void fill_blocks(const Random& job, const PhiloxState& state, std::int64_t begin, std::int64_t end) {
  if (job.distribution == Distribution::integer) return fill_uniform<std::int64_t>(job, state, begin, end);
  with_real_type(job.dtype, [&]<class Stored>(Stored) {
    return job.distribution == Distribution::normal ? &fill_normal<Stored> : &fill_uniform<Stored>;
  })(job, state, begin, end);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(fill_blocks);

void run(const Random& job) {
  const int per_block = with_type(job.dtype, []<class T>(T) { return samples_per_block<T>; });
  const std::int64_t blocks = (job.numel + per_block - 1) / per_block;
  PhiloxState& shared = *job.state.as<PhiloxState>();
  // Atomic, so that threads which share a generator never draw the same numbers.
  const std::uint64_t offset = std::atomic_ref(shared.offset).fetch_add(static_cast<std::uint64_t>(blocks));
  const PhiloxState state = {shared.seed, shared.stream, offset, 0};
  parallel_for(blocks, 16, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(fill_blocks)(job, state, begin, end);
  });
}

}  // namespace sheaf::detail::cpu
#endif
