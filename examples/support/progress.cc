#include "support/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <span>
#include <string>
#include <utility>

namespace {

double mean_of(const std::vector<double>& values, std::size_t first, std::size_t last) {
  return std::accumulate(values.data() + first, values.data() + last, 0.0) / static_cast<double>(last - first);
}

double mean_of_last(const std::vector<double>& values, std::size_t count) {
  return mean_of(values, values.size() - std::min(count, values.size()), values.size());
}

constexpr const char* erase_line = "\r\x1b[K";

bool can_draw_bar() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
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

Progress::Progress(const Flags& flags, std::int64_t first_step, std::size_t returns)
    // This hides what an earlier run in the folder logged from here on.
    : log(flags.out, {.purge_step = first_step > 0 ? first_step + 1 : 0}),
      total_steps_(flags.steps),
      first_step_(first_step),
      steps_(first_step),
      returns_shown_(returns),
      returns_logged_(returns),
      has_bar_(can_draw_bar()) {}

void Progress::report(std::int64_t steps, const std::vector<double>& returns) {
  seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  const bool is_new_tenth = 10 * steps / total_steps_ > 10 * steps_ / total_steps_;
  const std::int64_t steps_before = std::exchange(steps_, steps);
  const auto fresh = std::span(returns).subspan(std::exchange(returns_logged_, returns.size()));
  // The tags are CleanRL's. TensorBoard shows one value for a step, so the episodes are spread over the new steps.
  if (!fresh.empty()) log.add_scalar("charts/SPS", steps_per_second(), steps);
  for (std::int64_t i = 0, count = std::ssize(fresh); i < count; ++i)
    log.add_scalar("charts/episodic_return", fresh[i], steps_before + (steps - steps_before) * (i + 1) / count);

  if (is_new_tenth && returns.size() > returns_shown_) {
    fmt::print("{}step {:>7}   return {:6.0f}   {:6.2f} s   {:.0f} steps/s\n", has_bar_ ? erase_line : "", steps,
               mean_of(returns, returns_shown_, returns.size()), seconds_, steps_per_second());
    returns_shown_ = returns.size();
    std::fflush(stdout);
  }
  if (!has_bar_ || seconds_ < bar_drawn_ + 0.1) return;
  bar_drawn_ = seconds_;
  draw_bar(returns);
}

void Progress::draw_bar(const std::vector<double>& returns) const {
  constexpr std::int64_t width = 30;
  const std::int64_t percent = std::min<std::int64_t>(100 * steps_ / total_steps_, 100);
  fmt::print("{}[{:<{}}] {:3}%   return {}   {:.0f} steps/s", erase_line, std::string(width * percent / 100, '#'),
             width, percent, returns.empty() ? "-" : fmt::format("{:.0f}", mean_of_last(returns, 10)),
             steps_per_second());
  std::fflush(stdout);
}

void Progress::finish(const std::vector<double>& returns, double evaluation_return) {
  if (has_bar_) fmt::print("{}", erase_line);
  if (returns.size() > 1) draw_curve(returns, steps_);
  if (returns.size() >= 100) fmt::print("\nMean of the last 100 training returns: {:.1f}", mean_of_last(returns, 100));
  fmt::print("\nEvaluation return: {:.1f}\n", evaluation_return);
  log.add_scalar("charts/evaluation_return", evaluation_return, steps_);
  if (steps_ == first_step_) return;
  fmt::print("Speed: {:.0f} steps per second ({} steps in {:.2f} s)\n", steps_per_second(), steps_ - first_step_,
             seconds_);
}
