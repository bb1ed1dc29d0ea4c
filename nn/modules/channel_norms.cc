#include "sheaf/nn/channel_norms.h"

#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/modules/module_scope.h"
#include "nn/modules/norms.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Checks the input, and those of the layer's tensors that it has.
void require_channels(const char* op, const Tensor& x, std::int64_t channels,
                      std::initializer_list<const Tensor*> own) {
  require_floating_point(op, x.dtype());
  if (x.dim() < 2 || x.size(1) != channels)
    fail("{}: the input must be [batch, {}, ...], got shape {}", op, channels, x.shape());
  for (const Tensor* tensor : own) {
    if (!tensor->defined()) continue;
    require_same_device(op, impl(x), impl(*tensor));
    if (tensor->shape() != Shape{channels})
      fail("{}: has {} channels, but holds a tensor of shape {}", op, channels, tensor->shape());
  }
}

}  // namespace

BatchNorm::BatchNorm(int axes, std::int64_t num_features, const nn::BatchNormOptions& options)
    : axes_(axes), channels_(num_features), eps_(checked_eps(name(), options.eps)), momentum_(options.momentum) {
  if (num_features < 1) fail("{}: num_features must be positive, got {}", name(), num_features);
  if (momentum_ && !(*momentum_ >= 0 && *momentum_ <= 1))
    fail("{}: momentum must be from 0 to 1, got {}", name(), *momentum_);
  const TensorOptions here = {options.dtype, options.device};
  if (options.affine) weight = nn::Parameter(ones({channels_}, here)), bias = nn::Parameter(zeros({channels_}, here));
  if (!options.track_running_stats) return;
  running_mean = zeros({channels_}, here), running_var = ones({channels_}, here);
  num_batches_tracked = zeros({}, {DType::i64, options.device});
}

Tensor BatchNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  if (axes_ == 1 ? x.dim() != 2 && x.dim() != 3 : x.dim() != 4)
    fail("{}: the input must have {} axes, got shape {}", name(), axes_ == 1 ? "2 or 3" : "4", x.shape());
  require_channels(name(), x, channels_, {&weight, &bias, &running_mean, &running_var});
  const bool tracks = running_mean.defined(), measures = !tracks || is_training();
  const std::int64_t count = x.numel() / channels_;
  if (measures && count == 1)
    fail("{}: training needs more than one value for each channel, got shape {}; call eval() to act on one sample",
         name(), x.shape());
  Tensor mean = measures ? Tensor() : running_mean, var = measures ? Tensor() : running_var;
  Tensor result = batch_norm(x, mean, var, weight, bias, eps_);
  if (tracks && measures) track(mean, var, count);
  return result;
}

void BatchNorm::track(const Tensor& mean, const Tensor& var, std::int64_t count) const {
  const NoGrad no_grad;
  for (const Tensor* own : {&running_mean, &running_var, &num_batches_tracked})
    check_writable(name(), impl(*own), false);
  num_batches_tracked += 1;
  if (count == 0) return;
  const Tensor equal_share = momentum_ ? Tensor() : reciprocal(num_batches_tracked.to(DType::f64));
  const Operand share = or_else(equal_share, momentum_.value_or(0));
  running_mean.lerp_(mean, share);
  running_var.lerp_(var * (static_cast<double>(count) / static_cast<double>(count - 1)), share);
}

void BatchNorm::members(nn::Members& member) {
  member("weight", weight);
  member("bias", bias);
  member("running_mean", running_mean);
  member("running_var", running_var);
  member("num_batches_tracked", num_batches_tracked);
}

std::string BatchNorm::describe() const { return fmt::format("{}({})", name(), channels_); }

namespace nn {

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : groups_(num_groups), channels_(num_channels), eps_(checked_eps("GroupNorm", options.eps)) {
  if (groups_ < 1 || channels_ < 1 || channels_ % groups_ != 0)
    fail("GroupNorm: num_channels must be a positive multiple of num_groups, got {} channels and {} groups", channels_,
         groups_);
  const TensorOptions here = {options.dtype, options.device};
  if (options.affine) weight = Parameter(ones({channels_}, here)), bias = Parameter(zeros({channels_}, here));
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  require_channels("GroupNorm", x, channels_, {&weight, &bias});
  return group_norm(raised(x), groups_, weight, bias, eps_);
}

void GroupNorm::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string GroupNorm::describe() const { return fmt::format("GroupNorm({}, {})", groups_, channels_); }

}  // namespace nn
}  // namespace sheaf
