#include "sheaf/dist/multivariate_normal.h"

#include <cmath>
#include <numbers>

#include "core/kernels/convert.h"
#include "nn/dist/events.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::dist {

using namespace detail;

namespace {

constexpr const char* multivariate = "MultivariateNormal";

/// Half that of the covariance.
Tensor log_determinant(const Tensor& factor) { return sum(log(diagonal(factor, 0, -2, -1)), -1); }

/// The square of the Mahalanobis length of each vector.
Tensor squared_lengths(const Tensor& factor, const Tensor& vectors) {
  const Shape batch = without_axis(vectors.shape(), vectors.dim() - 1), own = batch_axes(factor.shape());
  if (!ends_with(batch, own))
    return sum(square(solve_triangular(factor, unsqueeze(vectors, -1), {.upper = false})), {-2, -1});
  // All vectors that share a matrix are columns of one system.
  const std::int64_t size = factor.size(-1), samples = axes_between(batch, 0, batch.size() - own.size()).numel();
  const Tensor columns = permute(reshape(vectors, {samples, own.numel(), size}), {1, 2, 0});
  const Tensor solved = solve_triangular(reshape(factor, {own.numel(), size, size}), columns, {.upper = false});
  return reshape(t(sum(square(solved), 1)), batch);
}

double half_log_two_pi(const Tensor& loc) {
  return 0.5 * std::log(2 * std::numbers::pi) * static_cast<double>(loc.size(-1));
}

}  // namespace

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& matrix, bool is_factor, Options options) {
  require_floating_point(multivariate, loc.dtype());
  require_floating_point(multivariate, matrix.dtype());
  require_same_device(multivariate, impl(loc), impl(matrix));
  Shape shape = loc.shape();
  if (loc.dim() < 1 || !ends_with(matrix.shape(), {loc.size(-1), loc.size(-1)}) ||
      !broadcast_into(shape, without_axis(matrix.shape(), matrix.dim() - 1)))
    fail("{}: needs a loc [..., n] and a matrix [..., n, n], got {} and {}", multivariate, loc.shape(), matrix.shape());
  event_dims_ = checked_event_dims(multivariate, options.event_dims, without_axis(shape, shape.size() - 1));
  const DType dtype = raised(promote_types(loc.dtype(), matrix.dtype()));
  loc_ = shape == loc.shape() ? to(loc, dtype) : expand(to(loc, dtype), shape);
  factor_ = to(matrix, compute_type(dtype));
  if (!is_factor) factor_ = cholesky(factor_);
}

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix, Options options)
    : MultivariateNormal(loc, covariance_matrix, false, options) {}

MultivariateNormal MultivariateNormal::from_scale_tril(const Tensor& loc, const Tensor& scale_tril, Options options) {
  return {loc, scale_tril, true, options};
}

Tensor MultivariateNormal::finished(const Tensor& terms) const {
  return to(sum_over_event(terms, event_dims_), loc_.dtype());
}

Tensor MultivariateNormal::scale_tril() const { return to(tril(factor_), loc_.dtype()); }

Tensor MultivariateNormal::covariance_matrix() const {
  const Autocast off(DType::f32);
  const Tensor lower = tril(factor_);
  return to(matmul(lower, lower.mT()), loc_.dtype());
}

Tensor MultivariateNormal::rsample(const SampleOptions& options) const {
  const Autocast off(DType::f32);
  const Tensor noise = noise_for(multivariate, options, loc_.shape(), factor_.dtype(), impl(loc_), randn),
               lower = tril(factor_);
  return to(loc_ + (lower.dim() == 2 ? linear(noise, lower) : sum(lower * unsqueeze(noise, -2), -1)), loc_.dtype());
}

Tensor MultivariateNormal::sample(const SampleOptions& options) const {
  const NoGrad no_grad;
  return rsample(options);
}

Sample MultivariateNormal::sample_with_log_prob(const SampleOptions& options) const {
  const Tensor value = sample(options);
  return {value, log_prob(value)};
}

Sample MultivariateNormal::rsample_with_log_prob(const SampleOptions& options) const {
  // The noise gives the density directly, with nothing to solve.
  const Tensor noise = noise_for(multivariate, options, loc_.shape(), factor_.dtype(), impl(loc_), randn);
  return {rsample({.noise = noise}),
          finished(-0.5 * sum(square(noise), -1) - (log_determinant(factor_) + half_log_two_pi(loc_)))};
}

Tensor MultivariateNormal::log_prob(const Tensor& value) const {
  if (value.dim() == 0 || value.size(-1) != loc_.size(-1))
    fail("{}: a value must end with an axis of {}, got shape {}", multivariate, loc_.size(-1), value.shape());
  require_fitting_value(multivariate, value, loc_);
  const Tensor lengths = squared_lengths(factor_, to(value, factor_.dtype()) - loc_);
  return finished(-0.5 * lengths - (log_determinant(factor_) + half_log_two_pi(loc_)));
}

Tensor MultivariateNormal::entropy() const {
  const Tensor each = log_determinant(factor_) + (half_log_two_pi(loc_) + 0.5 * static_cast<double>(loc_.size(-1)));
  return contiguous(finished(expand(each, without_axis(loc_.shape(), loc_.dim() - 1))));
}

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
  require_same_events(p.event_dims_, q.event_dims_);
  const std::int64_t size = p.loc_.size(-1);
  if (Shape shape = p.loc_.shape(); size != q.loc_.size(-1) || !broadcast_into(shape, q.loc_.shape()))
    fail("kl_divergence: distributions with samples of shape {} and {} do not fit", p.loc_.shape(), q.loc_.shape());
  const Tensor unit = to(q.factor_, p.factor_.dtype());
  const Tensor trace = sum(square(solve_triangular(unit, tril(p.factor_), {.upper = false})), {-2, -1});
  const Tensor lengths = squared_lengths(unit, to(q.loc_, unit.dtype()) - p.loc_);
  return p.finished(log_determinant(unit) - log_determinant(p.factor_) + 0.5 * (trace - size + lengths));
}

}  // namespace sheaf::dist
