#pragma once

// The work of the jobs that go along a line of a tensor, in order. A back end calls these once per line: in a loop, or
// with a thread for each.

#include "core/jobs/kinds.h"
#include "core/kernels/scalar_math.h"

namespace sheaf::detail {

/// Where line `line` of a contiguous [outer, length, inner] starts. Its elements are `inner` apart.
SHEAF_INLINE std::int64_t line_start(std::int64_t line, std::int64_t length, std::int64_t inner) {
  return line / inner * length * inner + line % inner;
}

template <class T>
SHEAF_INLINE void cumsum_line(const Cumsum& job, std::int64_t line) {
  T total = 0;
  for (std::int64_t i = 0, at = line_start(line, job.length, job.inner); i < job.length; ++i, at += job.inner) {
    job.out.as<T>()[at] = total += job.in.as<const T>()[at];
  }
}

template <class Stored>
SHEAF_INLINE void gae_line(const Gae& job, std::int64_t line) {
  using T = ComputeType<Stored>;
  const auto gamma = static_cast<T>(job.gamma), decay = static_cast<T>(job.gamma * job.lambda);
  const std::int64_t first = line_start(line, job.length, job.inner);
  T advantage = 0;
  for (std::int64_t at = first + (job.length - 1) * job.inner; at >= first; at -= job.inner) {
    const T value = convert<T>(job.value.as<const Stored>()[at]);
    // Choosing, not multiplying by 0, keeps a NaN from past the end of an episode out of it.
    const T future =
        job.terminated.as<const bool>()[at] ? T(0) : gamma * convert<T>(job.next_value.as<const Stored>()[at]);
    const T trace = job.done.as<const bool>()[at] || job.terminated.as<const bool>()[at] ? T(0) : decay * advantage;
    advantage = convert<T>(job.reward.as<const Stored>()[at]) + future - value + trace;
    job.advantage.as<Stored>()[at] = convert<Stored>(advantage);
    job.target.as<Stored>()[at] = convert<Stored>(advantage + value);
  }
}

/// Works out result `i`. False, with nothing written, if its given class is out of range.
template <class Stored>
SHEAF_INLINE bool categorical_line(const Categorical& job, std::int64_t i) {
  using T = ComputeType<Stored>;
  const Stored* logits = job.logits.as<const Stored>() + i % job.rows * job.classes;
  T peak = convert<T>(logits[0]), total = 0;
  for (std::int64_t c = 1; c < job.classes; ++c) peak = convert<T>(logits[c]) > peak ? convert<T>(logits[c]) : peak;
  for (std::int64_t c = 0; c < job.classes; ++c) total += scalar_math::exp(convert<T>(logits[c]) - peak);

  std::int64_t chosen = 0;
  if (job.uniform.data != nullptr) {
    // If rounding leaves a little over, the last class that has any weight takes it.
    T left = job.uniform.as<const T>()[i] * total;
    for (std::int64_t c = 0; c < job.classes && left >= 0; ++c) {
      const T weight = scalar_math::exp(convert<T>(logits[c]) - peak);
      if (weight > 0) chosen = c;
      left -= weight;
    }
    job.chosen.as<std::int64_t>()[i] = chosen;
  } else {
    chosen = job.chosen.as<std::int64_t>()[i];
    if (chosen < 0 || chosen >= job.classes) return false;
  }
  job.log_prob.as<Stored>()[i] = convert<Stored>(convert<T>(logits[chosen]) - peak - scalar_math::log(total));
  return true;
}

}  // namespace sheaf::detail
