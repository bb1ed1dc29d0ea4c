#pragma once

// Kernels that go along one line of a tensor, in order. A back end calls them once per line: in a loop, or with a
// thread for each.

#include "core/backend/backend.h"
#include "core/kernels/convert.h"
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
    static_cast<T*>(job.out)[at] = total += static_cast<const T*>(job.in)[at];
  }
}

template <class Stored>
SHEAF_INLINE void gae_line(const Gae& job, std::int64_t line) {
  using T = ComputeType<Stored>;
  const auto gamma = static_cast<T>(job.gamma), decay = static_cast<T>(job.gamma * job.lambda);
  const std::int64_t first = line_start(line, job.length, job.inner);
  T advantage = 0;
  for (std::int64_t at = first + (job.length - 1) * job.inner; at >= first; at -= job.inner) {
    const T value = convert<T>(static_cast<const Stored*>(job.value)[at]);
    // Choosing, not multiplying by 0, keeps a NaN from past the end of an episode out of it.
    const T future = job.terminated[at] ? T(0) : gamma * convert<T>(static_cast<const Stored*>(job.next_value)[at]);
    const T trace = job.done[at] || job.terminated[at] ? T(0) : decay * advantage;
    advantage = convert<T>(static_cast<const Stored*>(job.reward)[at]) + future - value + trace;
    static_cast<Stored*>(job.advantage)[at] = convert<Stored>(advantage);
    static_cast<Stored*>(job.target)[at] = convert<Stored>(advantage + value);
  }
}

/// Works out result `i`. False, with nothing written, if its given class is out of range.
template <class Stored>
SHEAF_INLINE bool categorical_line(const Categorical& job, std::int64_t i) {
  using T = ComputeType<Stored>;
  const Stored* logits = static_cast<const Stored*>(job.logits) + i % job.rows * job.classes;
  T peak = convert<T>(logits[0]), total = 0;
  for (std::int64_t c = 1; c < job.classes; ++c) peak = convert<T>(logits[c]) > peak ? convert<T>(logits[c]) : peak;
  for (std::int64_t c = 0; c < job.classes; ++c) total += scalar_math::exp(convert<T>(logits[c]) - peak);

  std::int64_t chosen = 0;
  if (job.uniform != nullptr) {
    // If rounding leaves a little over, the last class that has any weight takes it.
    T left = static_cast<const T*>(job.uniform)[i] * total;
    for (std::int64_t c = 0; c < job.classes && left >= 0; ++c) {
      const T weight = scalar_math::exp(convert<T>(logits[c]) - peak);
      if (weight > 0) chosen = c;
      left -= weight;
    }
    job.chosen[i] = chosen;
  } else {
    chosen = job.chosen[i];
    if (chosen < 0 || chosen >= job.classes) return false;
  }
  static_cast<Stored*>(job.log_prob)[i] = convert<Stored>(convert<T>(logits[chosen]) - peak - scalar_math::log(total));
  return true;
}

}  // namespace sheaf::detail
