#pragma once

// Finds the rule that holds at each node of a walk.

#include <string>
#include <vector>

#include "core/base/host_pool.h"
#include "core/value/access.h"
#include "sheaf/parallel/scatter_gather.h"

namespace sheaf::detail {

struct RuleAccess {
  using Kind = parallel::Rule::Kind;
  static parallel::Rule make(Kind kind, int number = 0) { return {kind, number}; }
  static Kind kind(const parallel::Rule& rule) { return rule.kind_; }
  static int number(const parallel::Rule& rule) { return rule.number_; }
  static const auto& scatter(const parallel::Rule& rule) { return rule.scatter_; }
  static const auto& gather(const parallel::Rule& rule) { return rule.gather_; }
};

enum class Direction : bool { scatter, gather };

/// Throws if a rule is of no use in that direction.
void check_rules(Direction direction, const std::vector<parallel::PathRule>& rules);

class RuleBook;

/// A node of a walk, with what holds there. It refers to its parent.
class Spot {
 public:
  Spot operator/(std::string_view name) const;

  /// For messages: the path in quotes, or "the value".
  std::string name() const;
  /// `dim` as an axis of a node with this shape. Throws if it has none such.
  int axis_in(const Shape& shape) const;
  /// Whether some rule may start further down.
  bool has_rules_below() const { return !candidates_.empty(); }
  /// The same, or here.
  bool has_rules_ahead() const { return starts_rule_ || has_rules_below(); }
  /// Null for the default. Never an axis or a depth, which are kept below.
  const parallel::Rule* rule() const { return rule_; }
  /// The same spot, for the positions of a List that counts as structure.
  Spot below_list() const;

  int dim = 0;
  /// How many more levels of Lists are structure.
  int list_levels = 0;

 private:
  friend RuleBook;

  struct Candidate {
    std::size_t rule;
    /// What is left of its path.
    std::string_view rest;
  };

  void start(std::size_t rule);

  RuleBook* book_ = nullptr;
  Trail trail_;
  PoolVector<Candidate> candidates_;
  const parallel::Rule* rule_ = nullptr;
  bool starts_rule_ = false;
};

class RuleBook {
 public:
  RuleBook(Direction direction, const std::vector<parallel::PathRule>& rules, int dim);

  const Spot& root() const { return root_; }
  /// After a walk: a rule that it never met is most likely misspelled.
  void require_all_used() const;

 private:
  friend Spot;
  Direction direction_;
  const std::vector<parallel::PathRule>& rules_;
  PoolVector<char> is_used_;
  Spot root_;
};

}  // namespace sheaf::detail
