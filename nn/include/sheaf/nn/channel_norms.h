#pragma once

// Norms of [batch, channels, ...], with a weight and a bias for each channel.

#include "sheaf/nn/module.h"

namespace sheaf::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// The share that each batch gets in the running statistics. With none, all batches count alike.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Without it, every call uses its own batch's statistics.
  bool track_running_stats = true;
  Device device = {};
  DType dtype = DType::f32;
};

}  // namespace sheaf::nn

namespace sheaf::detail {

/// While training, it gives each channel a mean of 0 and a variance of 1 over the batch, and updates the running
/// statistics. After `eval` it uses those.
class BatchNorm : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const;

  void members(nn::Members& member) override;
  std::string describe() const override;

  nn::Parameter weight, bias;
  Tensor running_mean, running_var, num_batches_tracked;

 protected:
  BatchNorm(int axes, std::int64_t num_features, const nn::BatchNormOptions& options);

 private:
  const char* name() const { return axes_ == 1 ? "BatchNorm1d" : "BatchNorm2d"; }
  void track(const Tensor& mean, const Tensor& var, std::int64_t count) const;

  int axes_;
  std::int64_t channels_;
  double eps_;
  std::optional<double> momentum_;
};

}  // namespace sheaf::detail

namespace sheaf::nn {

/// For [batch, channels] or [batch, channels, length].
struct BatchNorm1d : detail::BatchNorm {
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(1, num_features, options) {}
};

/// For [batch, channels, height, width].
struct BatchNorm2d : detail::BatchNorm {
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(2, num_features, options) {}
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  Device device = {};
  DType dtype = DType::f32;
};

/// Gives each group of a sample's channels a mean of 0 and a variance of 1.
class GroupNorm : public Module {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});

  Tensor operator()(const Tensor& x) const;

  void members(Members& member) override;
  std::string describe() const override;

  Parameter weight, bias;

 private:
  std::int64_t groups_, channels_;
  double eps_;
};

}  // namespace sheaf::nn
