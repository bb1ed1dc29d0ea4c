#include "support/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>

namespace {

double mean_of(const std::vector<double>& values, std::size_t first, std::size_t last) {
  return std::accumulate(values.data() + first, values.data() + last, 0.0) / static_cast<double>(last - first);
}

void draw_curve(const std::vector<double>& returns, std::int64_t steps) {
  constexpr int height = 10;
  const std::size_t width = std::min<std::size_t>(returns.size(), 60);
  std::vector<double> points;
  for (std::size_t i = 0; i < width; ++i)
    points.push_back(mean_of(returns, returns.size() * i / width, returns.size() * (i + 1) / width));
  const auto [low, high] = std::minmax_element(points.begin(), points.end());
  const double row_height = std::max(*high - *low, 1.0) / (height - 1);
  fmt::print("\nTraining return\n");
  for (int row = height - 1; row >= 0; --row) {
    std::string line;
    for (const double point : points) line += std::lround((point - *low) / row_height) == row ? '*' : ' ';
    fmt::print("{:7.0f} |{}\n", *low + row * row_height, line);
  }
  fmt::print("        +{:-<{}} {} steps\n", "", width, steps);
}

}  // namespace

void Progress::report(std::int64_t steps, const std::vector<double>& returns) {
  seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  const bool is_new_tenth = 10 * steps / total_steps_ > 10 * steps_ / total_steps_;
  steps_ = steps;
  if (!is_new_tenth || returns.size() == returns_shown_) return;
  fmt::print("step {:>7}   return {:6.0f}   {:6.2f} s\n", steps, mean_of(returns, returns_shown_, returns.size()),
             seconds_);
  std::fflush(stdout);
  returns_shown_ = returns.size();
}

void Progress::finish(const std::vector<double>& returns, double evaluation_return) const {
  if (returns.size() > 1) draw_curve(returns, steps_);
  fmt::print("\nEvaluation return: {:.1f}\n", evaluation_return);
  const std::int64_t steps = steps_ - first_step_;
  if (steps == 0) return;
  fmt::print("Speed: {:.0f} steps per second ({} steps in {:.2f} s)\n", static_cast<double>(steps) / seconds_, steps,
             seconds_);
}
