#pragma once

#include <sheaf/summary_writer.h>

#include <chrono>
#include <cstdint>
#include <vector>

#include "support/flags.h"

/// Shows how training goes: a line at each tenth of the way, a bar in between if the output is a terminal, and a
/// learning curve at the end. It also logs to the output folder, for TensorBoard.
class Progress {
 public:
  /// Starts the clock. A resumed run has some steps and returns behind it.
  explicit Progress(const Flags& flags, std::int64_t first_step = 0, std::size_t returns = 0);

  /// `returns` are those of all episodes so far.
  void report(std::int64_t steps, const std::vector<double>& returns);
  /// The speed is that up to the last report.
  void finish(const std::vector<double>& returns, double evaluation_return);

  sheaf::SummaryWriter log;

 private:
  double steps_per_second() const { return static_cast<double>(steps_ - first_step_) / seconds_; }
  void draw_bar(const std::vector<double>& returns) const;

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t total_steps_, first_step_, steps_;
  std::size_t returns_shown_, returns_logged_;
  double seconds_ = 0, bar_drawn_ = 0;
  bool has_bar_;
};
