#include "sheaf/schedules.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/base/fail.h"
#include "nn/optim/group.h"

namespace sheaf::optim {

using detail::fail;

namespace {

template <class T>
T within(const char* op, const char* option, T value, double low, double high = HUGE_VAL) {
  const auto real = static_cast<double>(value);
  if (!(real >= low && real <= high && std::isfinite(real)))
    fail("{}: {} must be from {} to {}, got {}", op, option, low, high, value);
  return value;
}

double ratio(std::int64_t a, std::int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

double half_cosine(std::int64_t steps, std::int64_t length) {
  return (1 + std::cos(std::numbers::pi * ratio(steps, length))) / 2;
}

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, std::vector<Curve> curves)
    : optimizer_(&optimizer), curves_(std::move(curves)) {
  const Curve& curve = curves_[0];
  const bool chains = curve.chains && curves_.size() == 1;
  std::vector<double> rates;
  for (std::size_t g = 0; g < optimizer.num_groups(); ++g) {
    const double first = first_rates_.emplace_back(optimizer.group_at(g).initial_lr.value_or(optimizer.lr(g)));
    rates.push_back(curve.floor + ((chains ? optimizer.lr(g) : first) - curve.floor) * curve.factor(0));
  }
  set_rates(rates);
  for (std::size_t g = 0; g < rates.size(); ++g) optimizer.group_at(g).initial_lr = first_rates_[g];
}

std::vector<LRScheduler::Curve> LRScheduler::in_sequence(const Optimizer& optimizer,
                                                         const std::vector<LRScheduler>& schedulers,
                                                         const std::vector<std::int64_t>& milestones) {
  if (schedulers.size() != milestones.size() + 1 || !std::ranges::is_sorted(milestones) ||
      (!milestones.empty() && milestones[0] < 1)) {
    fail("SequentialLR: needs positive milestones in order, one fewer than its {} schedules, got {}", schedulers.size(),
         milestones);
  }
  std::vector<Curve> curves;
  for (std::size_t i = 0; i < schedulers.size(); ++i) {
    if (schedulers[i].optimizer_ != &optimizer) fail("SequentialLR: schedule {} is of another optimizer", i);
    for (Curve curve : schedulers[i].curves_) {
      curve.start += i > 0 ? milestones[i - 1] : 0;
      curve.chains &= schedulers.size() > 1;
      if (i == milestones.size() || curve.start < milestones[i]) curves.push_back(std::move(curve));
    }
  }
  return curves;
}

void LRScheduler::set_rates(std::vector<double> rates) {
  if (rates.size() != optimizer_->num_groups())
    fail("LRScheduler: has rates for {} groups, but the optimizer has {}; make the schedule after the groups",
         rates.size(), optimizer_->num_groups());
  for (const double rate : rates) within("LRScheduler", "each rate", rate, 0);
  for (std::size_t g = 0; g < rates.size(); ++g) optimizer_->set_lr(rates[g], g);
  rates_ = std::move(rates);
}

void LRScheduler::step() {
  const Curve& curve =
      *std::find_if(curves_.rbegin(), curves_.rend(), [&](const Curve& x) { return x.start <= steps_ + 1; });
  const std::int64_t steps = steps_ + 1 - curve.start;
  const bool chains = curve.chains && steps > 0;
  const double factor = curve.factor(steps), before = chains ? curve.factor(steps - 1) : 0;
  std::vector<double> rates;
  for (const double first : first_rates_) {
    const double now = optimizer_->lr(rates.size()) - curve.floor, span = first - curve.floor;
    // A rate that nothing else has changed comes from the formula, and so gathers no rounding.
    const bool is_own = !chains || (before == 0 && factor != 0) || now + curve.floor == curve.floor + span * before;
    rates.push_back(curve.floor + (is_own ? span * factor : factor == before ? now : now * (factor / before)));
  }
  set_rates(std::move(rates));
  ++steps_;
}

TensorDict LRScheduler::state_dict() const {
  return TensorDict({{"last_epoch", steps_}, {"base_lrs", first_rates_}, {"last_lr", rates_}});
}

void LRScheduler::load_state_dict(const TensorDict& state) {
  const auto steps = within("load_state_dict", "last_epoch", state.get("last_epoch").as<std::int64_t>(), 0);
  auto first_rates = state.get("base_lrs").as<std::vector<double>>();
  if (first_rates.size() != first_rates_.size())
    fail("load_state_dict: the schedule has {} groups but the state has {}", first_rates_.size(), first_rates.size());
  set_rates(state.get("last_lr").as<std::vector<double>>());
  steps_ = steps, first_rates_ = std::move(first_rates);
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> lr_lambda)
    : LRScheduler(optimizer,
                  {{lr_lambda ? std::move(lr_lambda) : throw Error("LambdaLR: the function is empty"), 0, false}}) {}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma)
    : LRScheduler(optimizer,
                  {{[size = within("StepLR", "step_size", step_size, 1), gamma = within("StepLR", "gamma", gamma, 0)](
                        std::int64_t steps) { return std::pow(gamma, steps / size); }}}) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma)
    : LRScheduler(optimizer, {{[milestones, gamma = within("MultiStepLR", "gamma", gamma, 0)](std::int64_t steps) {
                    return std::pow(gamma,
                                    std::ranges::count_if(milestones, [&](std::int64_t x) { return x <= steps; }));
                  }}}) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : LRScheduler(optimizer, {{[gamma = within("ExponentialLR", "gamma", gamma, 0)](std::int64_t steps) {
                    return std::pow(gamma, steps);
                  }}}) {}

ConstantLR::ConstantLR(Optimizer& optimizer, ConstantLROptions options)
    : LRScheduler(optimizer, {{[factor = within("ConstantLR", "factor", options.factor, 0, 1),
                                total = within("ConstantLR", "total_iters", options.total_iters, 0)](
                                   std::int64_t steps) { return steps < total ? factor : 1; }}}) {}

LinearLR::LinearLR(Optimizer& optimizer, LinearLROptions options)
    : LRScheduler(optimizer, {{[start = within("LinearLR", "start_factor", options.start_factor, 0, 1),
                                end = within("LinearLR", "end_factor", options.end_factor, 0, 1),
                                total = within("LinearLR", "total_iters", options.total_iters, 1)](std::int64_t steps) {
                    return std::lerp(start, end, ratio(std::min(steps, total), total));
                  }}}) {}

PolynomialLR::PolynomialLR(Optimizer& optimizer, PolynomialLROptions options)
    : LRScheduler(optimizer, {{[total = within("PolynomialLR", "total_iters", options.total_iters, 1),
                                power = within("PolynomialLR", "power", options.power, 0)](std::int64_t steps) {
                    return std::pow(1 - ratio(std::min(steps, total), total), power);
                  }}}) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min)
    : LRScheduler(optimizer, {{[length = within("CosineAnnealingLR", "t_max", t_max, 1)](std::int64_t steps) {
                                 return half_cosine(steps, length);
                               },
                               within("CosineAnnealingLR", "eta_min", eta_min, 0)}}) {}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, std::int64_t t_0, std::int64_t t_mult,
                                                         double eta_min)
    : LRScheduler(optimizer,
                  {{[first = within("CosineAnnealingWarmRestarts", "t_0", t_0, 1),
                     growth = within("CosineAnnealingWarmRestarts", "t_mult", t_mult, 1, 1e6)](std::int64_t steps) {
                      std::int64_t length = first;
                      for (; growth > 1 && steps >= length; length *= growth) steps -= length;
                      return half_cosine(steps % length, length);
                    },
                    within("CosineAnnealingWarmRestarts", "eta_min", eta_min, 0), false}}) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, PlateauOptions options)
    : optimizer_(&optimizer), options_(std::move(options)) {
  constexpr const char* op = "ReduceLROnPlateau";
  if (options_.mode != "min" && options_.mode != "max")
    fail(R"({}: the mode must be min or max, got "{}")", op, options_.mode);
  if (options_.threshold_mode != "rel" && options_.threshold_mode != "abs")
    fail(R"({}: threshold_mode must be rel or abs, got "{}")", op, options_.threshold_mode);
  within(op, "factor", options_.factor, 0, 1);
  within(op, "patience", options_.patience, 0);
  within(op, "threshold", options_.threshold, 0);
  within(op, "cooldown", options_.cooldown, 0);
  within(op, "eps", options_.eps, 0);
  within(op, "min_lr", options_.min_lr, 0);
}

void ReduceLROnPlateau::step(double measure) {
  const double sign = options_.mode == "max" ? 1 : -1, best = best_.value_or(0);
  const double bar = best + sign * options_.threshold * (options_.threshold_mode == "rel" ? best : 1);
  const bool is_better = best_ ? sign * measure > sign * bar : std::isfinite(measure);
  if (is_better) best_ = measure;
  bad_steps_ = is_better || cooldown_ > 0 ? 0 : bad_steps_ + 1;
  cooldown_ = std::max<std::int64_t>(cooldown_ - 1, 0);
  if (bad_steps_ <= options_.patience) return;
  for (std::size_t g = 0; g < optimizer_->num_groups(); ++g) {
    const double rate = std::max(optimizer_->lr(g) * options_.factor, options_.min_lr);
    if (optimizer_->lr(g) - rate > options_.eps) optimizer_->set_lr(rate, g);
  }
  cooldown_ = options_.cooldown, bad_steps_ = 0;
}

TensorDict ReduceLROnPlateau::state_dict() const {
  return TensorDict({{"best", best_}, {"num_bad_epochs", bad_steps_}, {"cooldown_counter", cooldown_}});
}

void ReduceLROnPlateau::load_state_dict(const TensorDict& state) {
  std::tie(best_, bad_steps_, cooldown_) =
      std::tuple(state.get("best").as<std::optional<double>>(), state.get("num_bad_epochs").as<std::int64_t>(),
                 state.get("cooldown_counter").as<std::int64_t>());
}

}  // namespace sheaf::optim
