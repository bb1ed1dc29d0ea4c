#include "core/ops/multinomial.h"

#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/random.h"

namespace sheaf {

using namespace detail;

namespace {

/// Each row's total is NaN if any of its weights is bad.
void require_totals(const Tensor& totals, std::int64_t least) {
  check_bounds("multinomial: each row's weights must be finite, not negative, and enough of them positive", totals,
               least, INT64_MAX, "{0} (at least {3})", least);
}

/// In f64. With `counts`, each that is positive gives 1.
Tensor checked_weights(const Tensor& weights, bool counts) {
  const Tensor result = empty_like(weights, {.dtype = DType::f64});
  run_fused(FusedOp::checked_weight, {result}, {weights, counts});
  return result;
}

}  // namespace

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, const MultinomialOptions& options) {
  require_floating_point("multinomial", weights.dtype());
  if (weights.dim() == 0 || weights.size(-1) == 0)
    fail("multinomial: there is nothing to choose from in shape {}", weights.shape());
  if (num_samples < 0 || (!options.replacement && num_samples > weights.size(-1))) {
    fail("multinomial: cannot draw {} of {} positions; to draw more, pass {{.replacement = true}}", num_samples,
         weights.size(-1));
  }
  const NoGrad no_grad;
  if (!options.replacement) {
    const RandomOptions uniform = {DType::f64, weights.device(), false, options.generator};
    require_totals(sum(checked_weights(weights, true), -1), num_samples);
    const Tensor keys = map(MapOp::race_key, {weights, rand(weights.shape(), uniform)});
    return num_samples == 1 ? argmax(keys, -1, {.keepdim = true}) : topk(keys, num_samples).indices;
  }
  const Tensor sums = cumsum(checked_weights(weights, false), -1);
  require_totals(select(sums, -1, -1), 1);
  return draw_by_sums(sums, num_samples, options.generator);
}

Tensor detail::draw_by_sums(const Tensor& sums, std::int64_t count, const std::optional<Generator>& generator) {
  const Tensor shares =
      rand(with_size(sums.shape(), sums.dim() - 1, count), {DType::f64, sums.device(), false, generator});
  Tensor positions = empty_like(shares, {.dtype = DType::i64});
  if (positions.numel() > 0) {
    submit(Search{sums.device(), address_of(sums), address_of(shares), address_of(positions), shares.numel() / count,
                  sums.size(-1), count});
  }
  return positions;
}

}  // namespace sheaf
