#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

/// Prints how training goes: a line at each tenth of the way, and a learning curve at the end.
class Progress {
 public:
  /// Starts the clock. A resumed run has some steps and returns behind it.
  explicit Progress(std::int64_t total_steps, std::int64_t first_step = 0, std::size_t returns = 0)
      : total_steps_(total_steps), first_step_(first_step), steps_(first_step), returns_shown_(returns) {}

  /// `returns` are those of all episodes so far.
  void report(std::int64_t steps, const std::vector<double>& returns);
  /// The speed is that up to the last report.
  void finish(const std::vector<double>& returns, double evaluation_return) const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t total_steps_, first_step_, steps_;
  std::size_t returns_shown_;
  double seconds_ = 0;
};
