#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

/// Prints how training goes: a line at each tenth of the way, and a learning curve at the end.
class Progress {
 public:
  /// Starts the clock.
  explicit Progress(std::int64_t total_steps) : total_steps_(total_steps) {}

  /// `returns` are those of all episodes so far.
  void report(std::int64_t steps, const std::vector<double>& returns);
  /// The speed is that up to the last report.
  void finish(const std::vector<double>& returns, double evaluation_return) const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t total_steps_, steps_ = 0;
  std::size_t returns_shown_ = 0;
  double seconds_ = 0;
};
