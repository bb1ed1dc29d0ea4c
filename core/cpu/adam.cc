#include "core/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/adam.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "core/cpu/simd_math-inl.h"
// This builds on it.
#include "core/kernels/adam-inl.h"

namespace sheaf::detail::cpu::HWY_NAMESPACE {
namespace {

/// The first `count` lanes, converted; the others are 0.
template <class Stored, class T = ComputeType<Stored>>
SHEAF_INLINE Pack<T> load_some(const Stored* from, std::int64_t count) {
  if constexpr (std::same_as<Stored, T>) return Pack<T>::load(from, static_cast<int>(count));
  T lanes[lanes_of<T>] = {};
  for (int i = 0; i < lanes_of<T>; ++i) {
    if (i < count) lanes[i] = convert<T>(from[i]);
  }
  return load(lanes);
}

template <class Stored, class T>
SHEAF_INLINE void store_some(Pack<T> value, Stored* to, std::int64_t count) {
  if constexpr (std::same_as<Stored, T>) return value.store(to, static_cast<int>(count));
  T lanes[lanes_of<T>];
  value.store(lanes);
  for (int i = 0; i < lanes_of<T>; ++i) {
    if (i < count) to[i] = convert<Stored>(lanes[i]);
  }
}

template <class Stored, class T = ComputeType<Stored>>
void update(const Adam& job, const AdamSlot& slot, std::int64_t begin, std::int64_t end) {
  const AdamFunctor<Pack<T>> adam(job.rule, *job.lr.as<const double>(), *slot.steps.as<const std::int64_t>());
  auto* parameter = slot.parameter.as<Stored>();
  const auto* gradient = slot.grad.as<const Stored>();
  T *exp_avg = slot.exp_avg.as<T>(), *exp_avg_sq = slot.exp_avg_sq.as<T>();
  // The mean gradient of a dead unit decays into the subnormal numbers and sticks there, and on many processors those
  // make every step several times slower. A gradient this small has a square of 0 anyway.
  const Pack<T> negligible(0x1p24 * std::numeric_limits<T>::min());
  for (std::int64_t i = begin; i < end; i += lanes_of<T>) {
    const std::int64_t count = std::min<std::int64_t>(lanes_of<T>, end - i);
    Pack<T> p = load_some(parameter + i, count), m = load_some(exp_avg + i, count),
            v = load_some(exp_avg_sq + i, count);
    adam.update(p, load_some(gradient + i, count), m, v);
    store_some(p, parameter + i, count);
    store_some(select(abs(m) < negligible, Pack<T>(0), m), exp_avg + i, count);
    store_some(v, exp_avg_sq + i, count);
  }
}

}  // namespace

void update_range(const Adam& job, const AdamSlot& slot, std::int64_t begin, std::int64_t end) {
  with_real_type(job.dtype, []<class Stored>(Stored) { return &update<Stored>; })(job, slot, begin, end);
}

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sheaf::detail::cpu {

HWY_EXPORT(update_range);

void run(const Adam& job) {
  for (const AdamSlot& slot : job.slots) {
    ++*slot.steps.as<std::int64_t>();
    parallel_for(slot.numel, 1, [&](std::int64_t begin, std::int64_t end) {
      HWY_DYNAMIC_DISPATCH(update_range)(job, slot, begin, end);
    });
  }
}

}  // namespace sheaf::detail::cpu
#endif
