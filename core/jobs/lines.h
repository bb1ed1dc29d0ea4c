#pragma once

// The work of the jobs that go along a line of a tensor, in order. A back end calls these once per line: in a loop, or
// with a thread for each. Running totals are f64, since a line may be long.

#include "core/jobs/kinds.h"
#include "core/kernels/scalar_functors.h"
#include "core/kernels/unbounded.h"

namespace sheaf::detail {

/// Where line `line` of a contiguous [outer, length, inner] starts. Its elements are `inner` apart.
SHEAF_INLINE std::int64_t line_start(std::int64_t line, std::int64_t length, std::int64_t inner) {
  return line / inner * length * inner + line % inner;
}

template <class T>
SHEAF_INLINE void cumsum_line(const Cumsum& job, std::int64_t line) {
  std::conditional_t<std::integral<T>, T, double> total = 0;
  for (std::int64_t i = 0, at = line_start(line, job.length, job.inner); i < job.length; ++i, at += job.inner) {
    job.out.as<T>()[at] = static_cast<T>(total += job.in.as<const T>()[at]);
  }
}

/// Only a result can overflow, and nothing on the way to it. The gradient never divides, which keeps it right at zeros.
template <class T>
SHEAF_INLINE void cumprod_line(const Cumprod& job, std::int64_t line) {
  const std::int64_t first = line_start(line, job.length, job.inner), end = first + job.length * job.inner;
  const T* in = job.in.as<const T>();
  T* out = job.out.as<T>();
  if constexpr (std::integral<T>) {
    for (std::int64_t at = first, product = 1; at < end; at += job.inner) out[at] = product *= in[at];
  } else if (Unbounded product = {1, 0}; job.grad.data == nullptr) {
    for (std::int64_t at = first; at < end; at += job.inner) {
      product = product * Unbounded::of(in[at]);
      out[at] = static_cast<T>(product.value());
    }
  } else {
    // An element's gradient is the product of those before it, times what the later results ask of that product.
    auto* before = job.scratch.as<Unbounded>();
    for (std::int64_t at = first; at < end; at += job.inner) {
      before[at] = product;
      product = product.times(Unbounded::of(in[at]));
    }
    Unbounded later = {0, 0};
    for (std::int64_t at = end - job.inner; at >= first; at -= job.inner) {
      later = later + Unbounded::of(job.grad.as<const T>()[at]);
      out[at] = static_cast<T>(before[at].times(later).value());
      later = later.times(Unbounded::of(in[at]));
    }
  }
}

template <class Stored>
SHEAF_INLINE void gae_line(const Gae& job, std::int64_t line) {
  using T = double;
  const T gamma = job.gamma, decay = job.gamma * job.lambda;
  const std::int64_t first = line_start(line, job.length, job.inner);
  T advantage = 0;
  for (std::int64_t at = first + (job.length - 1) * job.inner; at >= first; at -= job.inner) {
    const T value = convert<T>(job.value.as<const Stored>()[at]);
    // Choosing, not multiplying by 0, keeps a NaN from past the end of an episode out of it.
    const T future =
        job.terminated.as<const bool>()[at] ? T(0) : gamma * convert<T>(job.next_value.as<const Stored>()[at]);
    const T trace = job.done.as<const bool>()[at] || job.terminated.as<const bool>()[at] ? T(0) : decay * advantage;
    const T target = convert<T>(job.reward.as<const Stored>()[at]) + future + trace;
    advantage = target - value;
    job.advantage.as<Stored>()[at] = convert<Stored>(advantage);
    job.target.as<Stored>()[at] = convert<Stored>(target);
  }
}

inline constexpr const char* no_class_message = "{0}: a row has no class to choose: all are masked, or a logit is NaN";

/// Works out result `i`. False if its given class is out of range, or if there is none to draw.
template <class Stored>
SHEAF_INLINE bool categorical_line(const Categorical& job, std::int64_t i) {
  using T = ComputeType<Stored>;
  const Stored* logits = job.logits.as<const Stored>() + i % job.rows * job.classes;
  T peak = convert<T>(logits[0]);
  for (std::int64_t c = 1; c < job.classes; ++c) peak = scalar_math::larger(convert<T>(logits[c]), peak);
  const auto shifted = [&](std::int64_t c) { return scalar_math::BelowPeak::value(convert<T>(logits[c]), peak); };
  double total = 0;
  for (std::int64_t c = 0; c < job.classes; ++c) total += scalar_math::exp(shifted(c));

  std::int64_t chosen = 0;
  if (job.uniform.data != nullptr) {
    // If rounding leaves a little over, the last class that has any weight takes it.
    double left = job.uniform.as<const T>()[i] * total;
    for (std::int64_t c = 0; c < job.classes && left >= 0; ++c) {
      const T weight = scalar_math::exp(shifted(c));
      if (weight > 0) chosen = c;
      left -= weight;
    }
    job.chosen.as<std::int64_t>()[i] = chosen;
  } else {
    chosen = job.chosen.as<std::int64_t>()[i];
    if (chosen < 0 || chosen >= job.classes) return false;
  }
  const T log_total = total == 0 ? T(0) : scalar_math::log(static_cast<T>(total));
  job.log_prob.as<Stored>()[i] = convert<Stored>(shifted(chosen) - log_total);
  return job.uniform.data == nullptr || total > 0;
}

}  // namespace sheaf::detail
