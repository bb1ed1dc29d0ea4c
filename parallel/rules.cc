#include "parallel/rules.h"

#include "core/base/fail.h"

namespace sheaf {

using detail::RuleAccess;
using Kind = RuleAccess::Kind;

namespace parallel::rules {

Rule axis(int dim) { return RuleAccess::make(Kind::axis, dim); }
Rule zip() { return concat_at_depth(max_depth); }
Rule copy() { return RuleAccess::make(Kind::copy); }
Rule sum() { return RuleAccess::make(Kind::sum); }
Rule mean() { return RuleAccess::make(Kind::mean); }
Rule first() { return RuleAccess::make(Kind::first); }

Rule concat_at_depth(int depth) {
  if (depth < 0) detail::fail("concat_at_depth: the depth cannot be negative, got {}", depth);
  return RuleAccess::make(Kind::at_depth, depth);
}

}  // namespace parallel::rules

namespace detail {
namespace {

const char* name_of(Direction direction) { return direction == Direction::scatter ? "scatter" : "gather"; }

}  // namespace

void check_rules(Direction direction, const std::vector<parallel::PathRule>& rules) {
  for (const auto& [path, rule] : rules) {
    const Kind kind = RuleAccess::kind(rule);
    if (kind == Kind::axis || kind == Kind::at_depth) continue;
    const Direction own = kind == Kind::copy || RuleAccess::scatter(rule) ? Direction::scatter : Direction::gather;
    if (own != direction) fail(R"({}: the rule at "{}" is one for {})", name_of(direction), path, name_of(own));
  }
}

RuleBook::RuleBook(Direction direction, const std::vector<parallel::PathRule>& rules, int dim)
    : direction_(direction), rules_(rules), is_used_(rules.size()) {
  check_rules(direction, rules);
  root_.book_ = this;
  root_.dim = dim;
  for (std::size_t i = 0; i < rules.size(); ++i) {
    rules[i].path.empty() ? root_.start(i) : root_.candidates_.push_back({i, rules[i].path});
  }
}

void RuleBook::require_all_used() const {
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    if (is_used_[i] != 0 || rules_[i].path.find('*') != std::string::npos) continue;
    fail(R"({}: there is a rule for "{}", but nothing at that path)", name_of(direction_), rules_[i].path);
  }
}

void Spot::start(std::size_t rule) {
  book_->is_used_[rule] = 1;
  if (std::exchange(starts_rule_, true)) return;
  const parallel::Rule& started = book_->rules_[rule].rule;
  const Kind kind = RuleAccess::kind(started);
  rule_ = kind == Kind::axis || kind == Kind::at_depth ? nullptr : &started;
  if (kind == Kind::axis) dim = RuleAccess::number(started);
  if (kind == Kind::at_depth) list_levels = RuleAccess::number(started);
}

Spot Spot::operator/(std::string_view name) const {
  Spot child;
  child.dim = dim;
  child.list_levels = list_levels;
  child.book_ = book_;
  child.trail_ = trail_ / name;
  child.rule_ = rule_;
  for (const auto& [rule, rest] : candidates_) {
    // A Dict's key may itself hold a "/".
    const bool is_named = rest.starts_with(name) && (rest.size() == name.size() || rest[name.size()] == '/');
    if (!is_named && rest != "*" && !rest.starts_with("*/")) continue;
    const std::size_t length = is_named ? name.size() : 1;
    length == rest.size() ? child.start(rule) : child.candidates_.push_back({rule, rest.substr(length + 1)});
  }
  return child;
}

Spot Spot::below_list() const {
  Spot same = *this;
  same.list_levels = std::max(list_levels - 1, 0);
  return same;
}

int Spot::axis_in(const Shape& shape) const {
  if (dim < -shape.size() || dim >= shape.size()) {
    fail("{}: {} has shape {}, so it has no axis {}; give this path a rule", name_of(book_->direction_), name(), shape,
         dim);
  }
  return dim < 0 ? dim + shape.size() : dim;
}

std::string Spot::name() const { return trail_.parent == nullptr ? "the value" : '"' + trail_.path() + '"'; }

}  // namespace detail
}  // namespace sheaf
