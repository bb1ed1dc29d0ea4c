#pragma once

// Dividing a nested Value among devices, and joining the pieces again. By default:
//
//   node                  scatter                         gather
//   Tensor                split; a scalar is copied       concatenated; scalars become a vector
//   TensorDict            split, per-row values too       concatenated
//   List                  split                           joined end to end
//   Tuple, Dict           each element in turn            each element in turn
//   string, number, bool  copied                          a List with one entry per replica
//   none                  copied                          none
//
// A TensorDict with no batch axes counts as a Dict. Every tensor moves to its device and keeps its gradient.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "sheaf/value.h"

namespace sheaf::detail {
struct RuleAccess;
}

namespace sheaf::parallel {

/// What a scatter rule of your own gets. It returns one Value per device; its tensors are moved there afterwards.
struct Whole {
  Value value;
  /// The devices that have rows, and how many each has.
  std::vector<Device> devices;
  std::vector<std::int64_t> sizes;
};

/// What a gather rule of your own gets. It returns one Value.
struct Parts {
  /// One per replica, with its tensors already on `device`.
  std::vector<Value> values;
  Device device;
  /// The rows that each replica had.
  std::vector<std::int64_t> sizes;
};

/// Replaces the default at a path and below it: one of `rules`, or a function of Whole or of Parts.
class Rule {
 public:
  template <std::invocable<const Parts&> F>
  Rule(F gather) : gather_(std::move(gather)) {}
  template <std::invocable<const Whole&> F>
  requires(!std::invocable<F, const Parts&>) Rule(F scatter) : scatter_(std::move(scatter)) {}

 private:
  friend detail::RuleAccess;
  enum class Kind : std::uint8_t { custom, axis, copy, at_depth, sum, mean, first };

  Rule(Kind kind, int number) : kind_(kind), number_(number) {}

  Kind kind_ = Kind::custom;
  int number_ = 0;
  std::function<std::vector<Value>(const Whole&)> scatter_;
  std::function<Value(const Parts&)> gather_;
};

namespace rules {

// For scatter and for gather

/// The rows lie along this axis, as they do along axis 1 of a recurrent state.
Rule axis(int dim);
/// Lists are structure, like Tuples: it goes into each position.
Rule zip();
/// The first `depth` levels of Lists are structure, and the rows lie below them.
Rule concat_at_depth(int depth);

// For scatter

/// Every replica gets all of it.
Rule copy();

// For gather

/// Of tensors or numbers.
Rule sum();
/// Weighted by each replica's rows, so the mean of their means is the mean over the batch.
Rule mean();
/// The first replica's.
Rule first();

}  // namespace rules

/// A path names keys and positions, as in "out/0/loss"; "*" stands for any one of them, and "" is the root. Where
/// several match, the first wins. A path with no "*" that matches nothing is an error.
struct PathRule {
  std::string path;
  Rule rule;
};

struct ScatterOptions {
  int dim = 0;
  std::vector<PathRule> rules = {};
};

struct GatherOptions {
  int dim = 0;
  std::vector<PathRule> rules = {};
  /// The rows that each replica had, for `rules::mean`. By default they are equal.
  std::vector<std::int64_t> sizes = {};
};

/// All that is split must have the same number of rows. Shards differ by at most one row, the larger first. With fewer
/// rows than devices, the spare devices get no shard.
std::vector<Value> scatter(const Value& value, const std::vector<Device>& devices, const ScatterOptions& options = {});

/// The parts must agree in structure.
Value gather(const std::vector<Value>& parts, Device device, const GatherOptions& options = {});

}  // namespace sheaf::parallel
