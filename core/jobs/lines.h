#pragma once

// The work of the jobs that go along a line of a tensor, in order. Running totals are f64, since a line may be long.
//
// A scan takes one `step` for each element, from its `start`. A GPU may cut a line into segments, and first go through
// each from `start` without writing. `after(state, segment)` is then where the next segment starts.

#include "core/jobs/kinds.h"
#include "core/kernels/gamma.h"
#include "core/kernels/unbounded.h"

namespace sheaf::detail {

/// Where line `line` of a contiguous [outer, length, inner] starts. Its elements are `inner` apart.
SHEAF_INLINE std::int64_t line_start(std::int64_t line, std::int64_t length, std::int64_t inner) {
  return line / inner * length * inner + line % inner;
}

template <class T>
struct SumScan {
  /// Kept apart, so that a segment starts exactly where the last one ended, and sums of positive terms never fall.
  struct State {
    std::conditional_t<std::integral<T>, T, double> before, own;
  };

  static SHEAF_INLINE bool starts_at_end(const Cumsum& job) { return job.starts_at_end; }
  static SHEAF_INLINE State start() { return {0, 0}; }
  static SHEAF_INLINE State after(State state, State segment) { return {state.before + segment.own, 0}; }
  static SHEAF_INLINE void step(const Cumsum& job, std::int64_t at, State& state, bool writes) {
    state.own += job.in.as<const T>()[at];
    if (writes) job.out.as<T>()[at] = static_cast<T>(state.before + state.own);
  }
};

/// Only a result can overflow, and nothing on the way to it.
template <class T>
struct ProductScan {
  using State = std::conditional_t<std::integral<T>, T, Unbounded>;

  static SHEAF_INLINE bool starts_at_end(const Cumprod& /*job*/) { return false; }
  static SHEAF_INLINE State start() { return State{1}; }
  static SHEAF_INLINE State after(State state, State segment) { return state * segment; }
  static SHEAF_INLINE void step(const Cumprod& job, std::int64_t at, State& state, bool writes) {
    if constexpr (std::integral<T>) {
      state *= job.in.as<const T>()[at];
      if (writes) job.out.as<T>()[at] = state;
    } else {
      state = state * Unbounded::of_element(job.in.as<const T>()[at]);
      if (writes) job.out.as<T>()[at] = static_cast<T>(state.value());
    }
  }
};

/// It never divides, which keeps it right at zeros.
template <class T>
SHEAF_INLINE void cumprod_grad_line(const Cumprod& job, std::int64_t line) {
  const std::int64_t first = line_start(line, job.length, job.inner), end = first + job.length * job.inner;
  const T* in = job.in.as<const T>();
  T* out = job.out.as<T>();
  Unbounded product = {1};
  // An element's gradient is the product of those before it, times what the later results ask of that product.
  auto* before = job.scratch.as<Unbounded>();
  for (std::int64_t at = first; at < end; at += job.inner) {
    before[at] = product;
    product = product.times(Unbounded::of_element(in[at]));
  }
  Unbounded later = {0, 0};
  for (std::int64_t at = end - job.inner; at >= first; at -= job.inner) {
    later = later + Unbounded::of_element(job.grad.as<const T>()[at]);
    out[at] = static_cast<T>(before[at].times(later).value());
    later = later.times(Unbounded::of_element(in[at]));
  }
}

template <class Stored>
struct GaeScan {
  /// `reach` is how much of an advantage from before the first step is left in this one.
  struct State {
    double advantage, reach;
  };

  static SHEAF_INLINE bool starts_at_end(const Gae& /*job*/) { return true; }
  static SHEAF_INLINE State start() { return {0, 1}; }
  static SHEAF_INLINE State after(State state, State segment) {
    return {segment.advantage + (segment.reach == 0 ? 0 : segment.reach * state.advantage), 1};
  }
  static SHEAF_INLINE void step(const Gae& job, std::int64_t at, State& state, bool writes) {
    const auto read = [&](const Address& x) { return convert<double>(x.as<const Stored>()[at]); };
    // Choosing, not multiplying by 0, keeps a NaN from past the end of an episode out of it.
    const bool is_terminal = job.terminated.as<const bool>()[at], ends = is_terminal || job.done.as<const bool>()[at];
    const double decay = job.gamma * job.lambda, future = is_terminal ? 0 : job.gamma * read(job.next_value);
    const double target = read(job.reward) + future + (ends ? 0 : decay * state.advantage);
    state = {target - read(job.value), ends ? 0 : decay * state.reach};
    if (!writes) return;
    job.advantage.as<Stored>()[at] = convert<Stored>(state.advantage);
    job.target.as<Stored>()[at] = convert<Stored>(target);
  }
};

SHEAF_INLINE void gamma_element(const Gamma& job, std::int64_t i) {
  const double x = job.in.as<const double>()[i];
  double& out = job.out.as<double>()[i];
  switch (job.op) {
    case GammaOp::log_gamma: out = log_gamma(x); break;
    case GammaOp::polygamma: out = polygamma(job.order, x); break;
    case GammaOp::log_sample: out = log_gamma_sample(x, job.second.as<const std::uint64_t>()[i]); break;
    case GammaOp::log_sample_slope: out = log_sample_slope(x, job.second.as<const double>()[i]); break;
  }
}

SHEAF_INLINE void unravel_line(const Unravel& job, std::int64_t i) {
  std::int64_t rest = job.positions.as<const std::int64_t>()[i],
               *coordinates = job.coordinates.as<std::int64_t>() + i * job.rank;
  for (int axis = job.rank - 1; axis > 0; --axis) {
    const std::int64_t outer = job.sizes[axis].quotient_of(rest);
    coordinates[axis] = rest - outer * job.sizes[axis].value;
    rest = outer;
  }
  coordinates[0] = rest;
}

/// Searches one row for `Count` neighbouring values, without a branch on any key. Several go side by side, since each
/// step waits for the one before.
template <class T, int Count = 1>
SHEAF_INLINE void search_line(const Search& job, std::int64_t row, std::int64_t first) {
  const T* keys = job.keys.as<const T>() + row * job.length;
  const bool is_share = job.mode == Search::Mode::share, counts_ties = job.mode != Search::Mode::before;
  // A NaN comes last, as it does in a sort.
  const auto is_before = [&](T key, T value) {
    return counts_ties ? (key <= value) | (value != value) : !(key >= value) & (key == key);
  };
  T values[Count];
  std::int64_t found[Count] = {};
  for (int i = 0; i < Count; ++i)
    values[i] = job.values.as<const T>()[first + i] * (is_share ? keys[job.length - 1] : T(1));
  for (std::int64_t left = job.length + (is_share ? 0 : 1); left > 1; left -= left / 2) {
    for (int i = 0; i < Count; ++i)
      found[i] += -std::int64_t{is_before(keys[found[i] + left / 2 - 1], values[i])} & left / 2;
  }
  for (int i = 0; i < Count; ++i) job.positions.as<std::int64_t>()[first + i] = found[i];
}

SHEAF_INLINE void pick_child_line(const PickChild& job, std::int64_t i) {
  const std::int64_t parent = job.parents.as<const std::int64_t>()[i];
  std::int64_t child = (parent < job.rows ? parent : job.rows - 1) * PickChild::fan_out;
  double sums[PickChild::fan_out], total = 0;
  for (int k = 0; k < PickChild::fan_out; ++k) sums[k] = total += job.weights.as<const double>()[child + k];
  const double target = job.shares.as<const double>()[i] * total;
  for (int k = 0; k + 1 < PickChild::fan_out; ++k) child += sums[k] <= target;
  job.children.as<std::int64_t>()[i] = child;
}

}  // namespace sheaf::detail
