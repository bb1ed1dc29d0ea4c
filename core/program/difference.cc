#include "core/program/difference.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "core/base/fail.h"

namespace sheaf::detail {
namespace {

/// All that decides what a job does, besides its name.
struct Signature {
  explicit Signature(const Task& task) {
    task.visit([&](const auto& job) {
      job.list(*this);
      add_settings(job);
    });
  }

  void operator()(Use use, const Address& first, DType dtype, std::span<const std::int64_t> sizes,
                  const std::int64_t* strides) {
    (*this)(use, first, dtype, std::ssize(sizes));
    layout.insert(layout.end(), sizes.begin(), sizes.end());
    layout.insert(layout.end(), strides, strides + sizes.size());
  }
  void operator()(Use use, const Address& first, DType dtype, std::int64_t count) {
    if (first.data != nullptr) layout.insert(layout.end(), {std::int64_t(use), std::int64_t(dtype), count});
    places.push_back(place_of(first.data));
  }

  /// What `list` leaves out. Jobs spell the same setting alike, so most kinds need no line of their own.
  void add_settings(const auto& job) {
    if constexpr (requires { job.loop; }) add_immediates(job.loop);
    if constexpr (requires { job.compute; }) layout.push_back(std::int64_t(job.compute));
    if constexpr (requires { job.inner; }) layout.insert(layout.end(), {job.length, job.inner});
    if constexpr (requires { job.numbers; }) numbers.insert(numbers.end(), job.numbers.begin(), job.numbers.end());
    if constexpr (requires { job.divisor; }) numbers.push_back(static_cast<double>(job.divisor));
    if constexpr (requires { job.limit; }) numbers.push_back(job.limit);
    if constexpr (requires { job.last; }) add_integers({job.first, job.last});
    if constexpr (requires { job.descending; }) add_integers({job.rows, job.descending});
    if constexpr (requires { job.low; }) add_integers({job.low, static_cast<std::int64_t>(job.count)});
    if constexpr (requires { job.starts_at_end; }) add_integers({job.starts_at_end});
    if constexpr (requires { job.root; }) add_integers({job.root, static_cast<std::int64_t>(job.op)});
    if constexpr (requires { job.allows_tf32; }) layout.push_back(job.allows_tf32);
    if constexpr (requires { job.gamma; }) numbers.insert(numbers.end(), {job.gamma, job.lambda});
    if constexpr (requires { job.rows.kernel; }) add_windows(job);
    if constexpr (requires { job.counts_padding; }) add_integers({job.counts_padding});
    if constexpr (requires { job.groups; }) add_integers({job.groups});
    if constexpr (requires { job.mode; }) add_integers({static_cast<std::int64_t>(job.mode)});
    if constexpr (requires { job.is_upper; }) add_integers({job.is_upper, job.has_unit_diagonal});
    if constexpr (requires { job.order; }) add_integers({job.order});
    if constexpr (requires { job.rule; }) add_rule(job.rule);
  }
  void add_windows(const auto& job) {
    for (const Windows& axis : {job.rows, job.columns}) std::ranges::copy(axis.settings(), std::back_inserter(layout));
  }

  void add_immediates(const Loop& loop) {
    for (const LoopOperand& x : std::span(loop.operands, loop.operands + loop.count)) {
      if (x.data == nullptr) numbers.push_back(x.real), integers.push_back(x.integer);
    }
  }
  void add_integers(std::initializer_list<std::int64_t> list) {
    for (const std::int64_t x : list) numbers.push_back(static_cast<double>(x)), integers.push_back(x);
  }
  void add_rule(const ScaleRule& rule) {
    numbers.insert(numbers.end(), {double(rule.mapping), rule.bias, rule.floor, rule.lower_bound});
  }
  void add_rule(const AdamRule& rule) {
    numbers.insert(numbers.end(), {rule.beta1, rule.beta2, rule.eps, rule.weight_decay, double(rule.decoupled)});
  }

  bool has_numbers_of(const Signature& other) const {
    const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
    return integers == other.integers && std::ranges::equal(numbers, other.numbers, {}, bits, bits);
  }

  std::vector<Place> places;
  std::vector<std::int64_t> layout, integers;
  std::vector<double> numbers;
};

}  // namespace

Difference difference_between(const Program& before, const Program& now) {
  Difference found;
  const auto note = [&](std::size_t i, const std::string& what) {
    if (found.text.empty()) found.text = fmt::format("at op {}, {}", i + 1, what);
  };
  const auto name_at = [](const Program& program, std::size_t i) {
    return i < program.tasks.size() ? program.tasks[i].label : "nothing";
  };
  for (std::size_t i = 0; i < std::max(before.tasks.size(), now.tasks.size()); ++i) {
    const std::string name = name_at(now, i), old_name = name_at(before, i);
    if (name != old_name)
      return note(i, fmt::format("it runs {} where it ran {}", name, old_name)), Difference{found.text};
    const Signature is(now.tasks[i]), was(before.tasks[i]);
    if (is.layout != was.layout || is.places.size() != was.places.size())
      return note(i, name + " has other sizes, strides or types than it had"), Difference{found.text};
    if (!is.has_numbers_of(was))
      note(i, fmt::format("{} takes {} where it took {}", name, fmt::join(is.numbers, ", "),
                          fmt::join(was.numbers, ", ")));
    if (is.places != was.places) note(i, name + " uses other memory than it did");
    for (std::size_t k = 0; k < is.places.size(); ++k) {
      const auto [low, high] = std::minmax(is.places[k], was.places[k]);
      found.has_other_tensors |= low != high && high < Buffer::first_place;
    }
  }
  return found;
}

}  // namespace sheaf::detail
