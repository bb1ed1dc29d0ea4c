#include "sheaf/dist/normal.h"

#include <cmath>
#include <numbers>
#include <tuple>

#include "core/autograd/node.h"
#include "core/ops/autocast.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"

namespace sheaf::dist {

using namespace detail;

namespace {

Operand operand_of(const Bound& bound) {
  return bound.tensor.defined() ? Operand(bound.tensor) : Operand(bound.number);
}

Tensor noise_of(const char* op, const Normal& normal, const SampleOptions& options) {
  const Tensor loc = normal.loc();
  return noise_for(op, options, loc.shape(), loc.dtype(), impl(loc), randn);
}

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale, Options options) {
  std::tie(loc_, scale_) = broadcast_pair("Normal", {"loc", "scale"}, loc, scale);
  event_dims_ = checked_event_dims("Normal", options.event_dims, impl(loc_).shape);
}

Tensor Normal::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return rsample(options);
}

Sample Normal::sample_with_log_prob(const SampleOptions& options) const {
  if (!wants_grad(loc_, scale_)) return rsample_with_log_prob(options);
  // The sample must count as a constant in its log-probability, which the fused pair does not allow.
  const Tensor value = sample(options);
  return {value, log_prob(value)};
}

Tensor Normal::rsample(const SampleOptions& options) const {
  return map(MapOp::mul_add, {noise_of("Normal", *this, options), scale_, loc_});
}

Sample Normal::rsample_with_log_prob(const SampleOptions& options) const {
  const auto [value, log_probs] = normal_sample(loc_, scale_, noise_of("Normal", *this, options));
  return {value, sum_over_event(log_probs, event_dims_)};
}

Tensor Normal::log_prob(const Tensor& value) const {
  return sum_over_event(map(MapOp::normal_log_prob, {value, loc_, scale_}), event_dims_);
}

Tensor Normal::entropy() const {
  return sum_over_event(log(scale_) + 0.5 * std::log(2 * std::numbers::pi * std::numbers::e), event_dims_);
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
  require_same_events(p.event_dims(), q.event_dims());
  const Tensor own = p.loc(), other = q.loc(), unit = widened(q.scale());
  const Tensor log_ratio = map(MapOp::log_ratio, {p.scale(), unit}), shift = (widened(own) - other) / unit;
  // Near 1, the square of the scales' ratio would cancel with its logarithm.
  const Tensor terms = 0.5 * (expm1(2 * log_ratio) + square(shift)) - log_ratio;
  const Operand both[] = {own, other};
  return to(sum_over_event(terms, p.event_dims()), raised(result_type(both)));
}

TanhNormal::TanhNormal(const Operand& loc, const Operand& scale, const Options& options)
    : base_(loc, scale, {options.event_dims}), low_(options.low), high_(options.high) {
  const Tensor centre = base_.loc();
  for (const Bound* bound : {&low_, &high_}) {
    if (!bound->tensor.defined()) continue;
    if (!goes_anywhere(impl(bound->tensor))) require_same_device("TanhNormal", impl(centre), impl(bound->tensor));
    if (!broadcasts_to(bound->tensor.shape(), centre.shape()))
      fail("TanhNormal: a bound of shape {} does not broadcast to {}", bound->tensor.shape(), centre.shape());
    if (bound->tensor.requires_grad())
      fail("TanhNormal: a bound gets no gradient, so it must not require one; use detach()");
  }
  if (!low_.tensor.defined() && !high_.tensor.defined() &&
      !(low_.number < high_.number && std::isfinite(high_.number - low_.number))) {
    fail("TanhNormal: the bounds must be finite, with low under high, got {} and {}", low_.number, high_.number);
  }
}

Tensor TanhNormal::greedy() const {
  // It is the sample with no noise, so a scale that wants a gradient gets zeros.
  const Tensor &loc = base_.loc(), &scale = base_.scale();
  return squash(wants_grad(scale) ? loc + weigh(scale, 0) : loc, operand_of(low_), operand_of(high_));
}

Tensor TanhNormal::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return draw(options).value;
}

Sample TanhNormal::sample_with_log_prob(const SampleOptions& options) const {
  // Always by way of the stored value, so that PPO's ratio starts at 1 even where the sample rounds to a bound.
  const Tensor value = sample(options);
  return {value, log_prob(value)};
}

Tensor TanhNormal::rsample(const SampleOptions& options) const { return draw(options).value; }

Sample TanhNormal::rsample_with_log_prob(const SampleOptions& options) const {
  const Sample sample = draw(options);
  return {sample.value, sum_over_event(sample.log_prob, base_.event_dims())};
}

Sample TanhNormal::draw(const SampleOptions& options) const {
  auto [value, log_probs] = tanh_normal_sample(base_.loc(), base_.scale(), noise_of("TanhNormal", base_, options),
                                               operand_of(low_), operand_of(high_));
  return {std::move(value), std::move(log_probs)};
}

Tensor TanhNormal::log_prob(const Tensor& value) const {
  const Tensor loc = base_.loc(), scale = base_.scale();
  require_fitting_value("TanhNormal", value, loc);
  return sum_over_event(tanh_normal_log_prob(value, loc, scale, operand_of(low_), operand_of(high_)),
                        base_.event_dims());
}

// Squashing both alike changes nothing.
Tensor kl_divergence(const TanhNormal& p, const TanhNormal& q) {
  const auto is_same = [](const Bound& a, const Bound& b) {
    return a.number == b.number && a.tensor.is_same(b.tensor);
  };
  if (!is_same(p.low_, q.low_) || !is_same(p.high_, q.high_))
    fail("kl_divergence: two TanhNormals need the same bounds: equal numbers, or the very same tensors");
  return kl_divergence(p.base_, q.base_);
}

}  // namespace sheaf::dist
