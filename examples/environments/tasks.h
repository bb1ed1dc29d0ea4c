#pragma once

// The rules of Gymnasium's v5 tasks, with their default options. tools/check_robots.py holds them to Gymnasium.

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>

using Numbers = std::span<const double>;

struct Task {
  static constexpr int episode_length = 1000;

  std::string_view name, file;
  /// MuJoCo's steps in one of the task's.
  int frame_skip;
  /// A reset adds this much uniform noise to each position and speed, or to the speeds normal noise.
  double noise;
  bool has_normal_speeds = false;
  /// The reward is the sum of these: the speed along the first position if it runs, a bonus for staying healthy, and
  /// minus a cost times the squared action. A runner does not observe how far it has come.
  bool runs = true;
  double healthy_reward = 1, control_cost = 1e-3;
  /// Observed speeds are clipped to this.
  double top_speed = 10;
  /// `is_healthy` reads this many.
  int least_positions = 3;
  /// If not, the episode terminates.
  bool (*is_healthy)(Numbers positions, Numbers speeds);
};

inline bool all_under(double bound, Numbers values) {
  return std::ranges::all_of(values, [&](double x) { return std::abs(x) < bound; });
}

inline constexpr Task tasks[] = {
    {.name = "HalfCheetah",
     .file = "half_cheetah.xml",
     .frame_skip = 5,
     .noise = 0.1,
     .has_normal_speeds = true,
     .healthy_reward = 0,
     .control_cost = 0.1,
     .top_speed = INFINITY,
     .least_positions = 1,
     .is_healthy = [](Numbers /*positions*/, Numbers /*speeds*/) { return true; }},
    // Positions 1 and 2 are the height and the tilt.
    {.name = "Hopper",
     .file = "hopper.xml",
     .frame_skip = 4,
     .noise = 5e-3,
     .is_healthy =
         [](Numbers positions, Numbers speeds) {
           return positions[1] > 0.7 && std::abs(positions[2]) < 0.2 && all_under(100, positions.subspan(2)) &&
                  all_under(100, speeds);
         }},
    {.name = "Walker2d",
     .file = "walker2d_v5.xml",
     .frame_skip = 4,
     .noise = 5e-3,
     .is_healthy =
         [](Numbers positions, Numbers /*speeds*/) {
           return positions[1] > 0.8 && positions[1] < 2 && std::abs(positions[2]) < 1;
         }},
    {.name = "InvertedPendulum",
     .file = "inverted_pendulum.xml",
     .frame_skip = 2,
     .noise = 0.01,
     .runs = false,
     .control_cost = 0,
     .top_speed = INFINITY,
     .least_positions = 2,
     .is_healthy =
         [](Numbers positions, Numbers speeds) {
           return std::abs(positions[1]) <= 0.2 && all_under(INFINITY, positions) && all_under(INFINITY, speeds);
         }},
};
