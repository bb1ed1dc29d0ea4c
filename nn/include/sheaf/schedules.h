#pragma once

// PyTorch's schedules for an optimizer's rates. Making one sets the first rates, and each `step` the next. Call that
// after the optimizer's, and outside any captured step. A schedule refers to its optimizer, which must stay where it
// is.

#include <functional>
#include <vector>

#include "sheaf/optim.h"

namespace sheaf::optim {

/// A rate is `floor + (first rate - floor) * factor(steps)`. The classes below only choose those, so they can be copied
/// into one of these.
class LRScheduler {
 public:
  void step();
  /// The steps so far.
  std::int64_t last_epoch() const { return steps_; }
  /// One for each group.
  const std::vector<double>& get_last_lr() const { return rates_; }

  /// The position and the rates, which `save` can write. Loading sets the optimizer's rates too.
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state);

 protected:
  struct Curve {
    std::function<double(std::int64_t)> factor;
    double floor = 0;
    /// It builds on a rate that you or another schedule have changed, and does not overwrite that.
    bool chains = true;
    /// The step at which it takes over.
    std::int64_t start = 0;
  };

  LRScheduler(Optimizer& optimizer, std::vector<Curve> curves);
  static std::vector<Curve> in_sequence(const Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                                        const std::vector<std::int64_t>& milestones);

 private:
  void set_rates(std::vector<double> rates);

  Optimizer* optimizer_;
  std::vector<Curve> curves_;
  std::int64_t steps_ = 0;
  std::vector<double> first_rates_, rates_;
};

/// The first rate times your function of the steps so far.
struct LambdaLR : LRScheduler {
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> lr_lambda);
};

/// Times `gamma` after every `step_size` steps.
struct StepLR : LRScheduler {
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

/// Times `gamma` at each milestone.
struct MultiStepLR : LRScheduler {
  MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma = 0.1);
};

/// Times `gamma` at every step.
struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer& optimizer, double gamma);
};

struct ConstantLROptions {
  double factor = 1. / 3;
  std::int64_t total_iters = 5;
};

/// Times `factor` for the first `total_iters` steps.
struct ConstantLR : LRScheduler {
  explicit ConstantLR(Optimizer& optimizer, ConstantLROptions options = {});
};

struct LinearLROptions {
  double start_factor = 1. / 3, end_factor = 1;
  std::int64_t total_iters = 5;
};

/// Times a factor that goes in a straight line, and then stays: a warm-up, or PPO's annealing.
struct LinearLR : LRScheduler {
  explicit LinearLR(Optimizer& optimizer, LinearLROptions options = {});
};

struct PolynomialLROptions {
  std::int64_t total_iters = 5;
  double power = 1;
};

/// Times `(1 - steps / total_iters)^power`.
struct PolynomialLR : LRScheduler {
  explicit PolynomialLR(Optimizer& optimizer, PolynomialLROptions options = {});
};

/// Along half a cosine, down to `eta_min` at step `t_max`.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min = 0);
};

/// The same again and again, first over `t_0` steps and then each time over `t_mult` times as many.
struct CosineAnnealingWarmRestarts : LRScheduler {
  CosineAnnealingWarmRestarts(Optimizer& optimizer, std::int64_t t_0, std::int64_t t_mult = 1, double eta_min = 0);
};

/// Each schedule in turn. The next starts from its own beginning at each milestone.
struct SequentialLR : LRScheduler {
  SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               const std::vector<std::int64_t>& milestones)
      : LRScheduler(optimizer, in_sequence(optimizer, schedulers, milestones)) {}
};

struct PlateauOptions {
  /// "min" or "max".
  std::string mode = "min";
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;
  /// "rel" or "abs".
  std::string threshold_mode = "rel";
  std::int64_t cooldown = 0;
  double min_lr = 0, eps = 1e-8;
};

/// Times `factor` whenever a measure has not improved for more than `patience` steps.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, PlateauOptions options = {});

  void step(double measure);

  /// The rates themselves are in the optimizer's state.
  TensorDict state_dict() const;
  void load_state_dict(const TensorDict& state);

 private:
  Optimizer* optimizer_;
  PlateauOptions options_;
  std::optional<double> best_;
  std::int64_t bad_steps_ = 0, cooldown_ = 0;
};

}  // namespace sheaf::optim
