#include <algorithm>
#include <atomic>

#include "core/ops/fused/fused.h"
#include "nn/modules/module_scope.h"
#include "nn/modules/norms.h"
#include "nn/modules/walk.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

struct nn::RunningNorm::Unshared {
  std::atomic<bool> is_kept = false;
  RunningMoments moments;
  /// The statistics as the last update or pooling left them.
  Tensor left;
};

Tensor RunningMoments::as_row() const { return cat({view(to(count, DType::f64), {1}), flatten(mean), flatten(var)}); }

void RunningMoments::pool(const Tensor& rows) const {
  const NoGrad no_grad;
  const auto parts = split_with_sizes(rows, {1, mean.numel(), var.numel()}, 1);
  pool_moments(squeeze(parts[0], 1), parts[1], parts[2], mean, var, count);
}

std::vector<const nn::RunningNorm*> RunningNormAccess::all_under(const nn::Module& module) {
  std::vector<const nn::RunningNorm*> found;
  walk_modules(module, [&](const nn::Module& part) {
    const auto* norm = dynamic_cast<const nn::RunningNorm*>(&part);
    const auto is_copy = [&](const nn::RunningNorm* other) { return other->count.is_same(norm->count); };
    if (norm != nullptr && std::ranges::none_of(found, is_copy)) found.push_back(norm);
  });
  return found;
}

RunningMoments RunningNormAccess::whole(const nn::RunningNorm& norm) { return {norm.mean, norm.var, norm.count}; }

void RunningNormAccess::mark_shared(const nn::RunningNorm& norm) {
  auto& [is_kept, moments, left] = *norm.unshared_;
  if (!is_kept.exchange(true) || left.device() != norm.mean.device()) {
    moments = {zeros_like(norm.mean), zeros_like(norm.var), zeros_like(norm.count)};
    left = whole(norm).as_row();
  }
  moments.count.zero_();
  left.copy_(whole(norm).as_row());
}

const RunningMoments& RunningNormAccess::unshared(const nn::RunningNorm& norm) {
  if (!norm.unshared_->is_kept) mark_shared(norm);
  auto& [is_kept, moments, left] = *norm.unshared_;
  // They follow the module to another device.
  if (left.device() != norm.mean.device()) {
    for (Tensor* part : {&moments.mean, &moments.var, &moments.count, &left}) *part = to(*part, norm.mean.device());
  }
  // Statistics that were loaded or reset no longer hold those samples. The device decides, so that replays do too.
  moments.count *= all(whole(norm).as_row() == left);
  return moments;
}

namespace nn {

RunningNorm::RunningNorm(const Shape& feature_shape, const RunningNormOptions& options)
    : mean(zeros(feature_shape, {DType::f64, options.device})),
      var(ones_like(mean)),
      count(zeros({}, {DType::i64, options.device})),
      eps_(checked_eps("RunningNorm", options.eps)),
      clip_(options.clip),
      unshared_(std::make_shared<Unshared>()) {
  if (clip_ && !(*clip_ > 0)) fail("RunningNorm: clip must be positive, got {}", *clip_);
}

Tensor RunningNorm::operator()(const Tensor& x) const {
  const ModuleScope scope(*this);
  require_features("RunningNorm", x, mean.shape());
  require_same_device("RunningNorm", impl(x), impl(mean));
  const Tensor result = standardize(x, mean, var, eps_);
  return clip_ ? clamp(result, -*clip_, *clip_) : result;
}

Tensor RunningNorm::scale() const { return sqrt(var + eps_); }

void RunningNorm::update(const Tensor& x) const {
  require_features("RunningNorm", x, mean.shape());
  if (x.numel() == 0) return;
  const NoGrad no_grad;
  for (const Tensor* own : {&mean, &var, &count}) {
    require_same_device("RunningNorm", impl(x), impl(*own));
    check_writable("RunningNorm", impl(*own), false);
  }
  if (var.shape() != mean.shape() || count.dim() > 0)
    fail("RunningNorm: mean, var and count have the shapes {}, {} and {}", mean.shape(), var.shape(), count.shape());
  const Tensor batch = reshape(x, with_axis(mean.shape(), 0, -1));
  if (first_observer() != nullptr)
    notify(&Observer::on_flag, std::shared_ptr<const std::atomic<bool>>(unshared_, &unshared_->is_kept));
  // DataParallel's other replicas have copies of the statistics alone.
  if (!unshared_->is_kept || (thread_context.replica != nullptr && unshared_->left.device() != mean.device()))
    return merge_moments(batch, mean, var, count);
  const RunningMoments& own = RunningNormAccess::unshared(*this);
  merge_moments(batch, own.mean, own.var, own.count);
  merge_moments(batch, mean, var, count);
  unshared_->left.copy_(RunningNormAccess::whole(*this).as_row());
}

void RunningNorm::members(Members& member) {
  if (member.is_converting()) return;
  if (member.is_cloning()) unshared_ = std::make_shared<Unshared>();
  member("mean", mean);
  member("var", var);
  member("count", count);
}

std::string RunningNorm::describe() const { return fmt::format("RunningNorm({})", mean.shape()); }

}  // namespace nn
}  // namespace sheaf
