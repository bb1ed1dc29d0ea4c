#include "sheaf/nn/probabilistic.h"

#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

namespace {

std::string last_name(const Key& key) { return key.path().substr(key.path().rfind('/') + 1); }

bool is_named(const Key& key, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, last_name(key)) != names.end();
}

bool is_first(const Key& key) { return is_named(key, {"loc", "logits", "probs", "concentration1"}); }

bool is_second(const Key& key) {
  return is_named(key, {"scale", "mask", "concentration0", "covariance_matrix", "scale_tril"});
}

}  // namespace

Tensor distribution_argument(const TensorDict& td, const Keys& in_keys, std::size_t position) {
  const bool is_swapped = in_keys.size() == 2 && (is_second(in_keys[0]) || is_first(in_keys[1]));
  const Key& key = in_keys[is_swapped ? 1 - position : position];
  if (position == 0 ? is_second(key) : is_first(key)) refuse_distribution_keys(in_keys);
  return td[key];
}

bool has_key_named(const Keys& in_keys, std::string_view name) {
  return std::ranges::any_of(in_keys, [&](const Key& key) { return last_name(key) == name; });
}

Tensor logits_of(const Tensor& probs) {
  // The inner choice keeps the gradient at a probability of 0 from being NaN.
  return where(probs == 0, -INFINITY, log(where(probs == 0, 1, probs)));
}

void refuse_distribution_keys(const Keys& in_keys) {
  fail(
      "ProbabilisticTensorDictModule: the in keys are the distribution's tensors, such as loc and scale, or logits and "
      "an optional mask; got {}",
      quoted_list(in_keys));
}

}  // namespace sheaf::detail
