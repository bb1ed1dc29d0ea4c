#pragma once

#include "sheaf/nn/module.h"

namespace sheaf::detail {
struct RunningNormAccess;
}  // namespace sheaf::detail

namespace sheaf::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  /// Learns a weight, and unless `bias` is false a bias, for each feature.
  bool elementwise_affine = true;
  bool bias = true;
  Device device = {};
  DType dtype = DType::f32;
};

/// Gives each sample's features a mean of 0 and a variance of 1.
class LayerNorm : public Module {
 public:
  /// `normalized_shape` is that of the input's last axes.
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  template <detail::Integer T>
  explicit LayerNorm(T features, const LayerNormOptions& options = {}) : LayerNorm(Shape{features}, options) {}

  Tensor operator()(const Tensor& x) const;
  void members(Members& member) override;
  std::string describe() const override;

  Parameter weight, bias;

 private:
  Shape shape_;
  double eps_;
};

struct RMSNormOptions {
  /// By default the spacing of f32 numbers at 1, or for an f64 input that of f64.
  std::optional<double> eps = {};
  bool elementwise_affine = true;
  Device device = {};
  DType dtype = DType::f32;
};

/// Divides each sample's features by their root mean square.
class RMSNorm : public Module {
 public:
  /// `normalized_shape` is that of the input's last axes.
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});

  template <detail::Integer T>
  explicit RMSNorm(T features, const RMSNormOptions& options = {}) : RMSNorm(Shape{features}, options) {}
  explicit RMSNorm(std::initializer_list<std::int64_t> sizes, const RMSNormOptions& options = {})
      : RMSNorm(Shape(sizes), options) {}

  Tensor operator()(const Tensor& x) const;

  void members(Members& member) override { member("weight", weight); }
  std::string describe() const override;

  Parameter weight;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

struct RunningNormOptions {
  double eps = 1e-8;
  Device device = {};
  /// Keeps the results within ± this.
  std::optional<double> clip = {};
};

/// Normalises each feature by the mean and variance of all that `update` has seen, which start at 0 and 1. Calling the
/// module never changes them, so they stay fixed between a rollout and the training on it.
///
/// DataParallel and DistributedDataParallel pool what their replicas and ranks have seen.
class RunningNorm : public Module {
 public:
  /// `feature_shape` is that of the input's last axes.
  explicit RunningNorm(const Shape& feature_shape, const RunningNormOptions& options = {});
  template <detail::Integer T>
  explicit RunningNorm(T features, const RunningNormOptions& options = {}) : RunningNorm(Shape{features}, options) {}

  /// `(x - mean) / scale()`, clipped if the options say so, in `x`'s type.
  Tensor operator()(const Tensor& x) const;
  /// Takes in a batch, with any leading axes. Does not wait for the device.
  void update(const Tensor& x) const;
  /// `sqrt(var + eps)`.
  Tensor scale() const;

  void members(Members& member) override;
  std::string describe() const override;

  /// Buffers. They stay f64, whatever `to` is asked, since late updates are too small for f32 to take in.
  Tensor mean, var, count;

 private:
  friend detail::RunningNormAccess;
  struct Unshared;

  double eps_;
  std::optional<double> clip_;
  std::shared_ptr<Unshared> unshared_;
};

}  // namespace sheaf::nn
