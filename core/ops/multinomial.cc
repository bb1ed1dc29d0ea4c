#include <bit>

#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/random.h"

namespace sheaf {

using namespace detail;

namespace {

void require_valid(const Tensor& weights, std::int64_t positives) {
  constexpr const char* rule =
      "multinomial: each row's weights must be finite, not negative, and enough of them positive";
  const Tensor is_bad = any(any(~isfinite(weights) | (weights < 0), -1) | (sum(weights > 0, -1) < positives));
  check_bounds(rule, to(is_bad, DType::i32), 0, 0, "{0} (at least {3})", positives);
}

/// For each target, how many of its row's ascending `sums` are at most that: a binary search, one bit at a time.
Tensor search(const Tensor& sums, const Tensor& targets) {
  const std::int64_t last = sums.size(-1) - 1;
  Tensor found = zeros_like(targets, {.dtype = DType::i64});
  for (auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(last))); step > 0; step /= 2) {
    const Tensor next = clamp_max(found + step, last);
    found = where(gather(sums, -1, next - 1) <= targets, next, found);
  }
  return found;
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
  const Tensor wide = to(weights, DType::f64);
  require_valid(wide, options.replacement ? 1 : num_samples);
  const RandomOptions uniform = {DType::f64, wide.device(), false, options.generator};
  // A race of exponential clocks: the first to ring are a sample without replacement.
  if (!options.replacement)
    return topk(where(wide > 0, wide / -log1p(-rand(wide.shape(), uniform)), -1), num_samples).indices;
  const Tensor sums = cumsum(wide, -1);
  return search(sums, rand(with_size(wide.shape(), wide.dim() - 1, num_samples), uniform) * narrow(sums, -1, -1, 1));
}

}  // namespace sheaf
