#include "sheaf/nn/probabilistic.h"

#include <cmath>

#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

namespace {

std::string last_name(const Key& key) { return key.path().substr(key.path().rfind('/') + 1); }

bool is_first(const Key& key) {
  return last_name(key) == "loc" || last_name(key) == "logits" || last_name(key) == "probs";
}

bool is_second(const Key& key) { return last_name(key) == "scale" || last_name(key) == "mask"; }

}  // namespace

Tensor distribution_argument(const TensorDict& td, const Keys& in_keys, std::size_t position) {
  const bool is_swapped = in_keys.size() == 2 && (is_second(in_keys[0]) || is_first(in_keys[1]));
  const Key& key = in_keys[is_swapped ? 1 - position : position];
  if (position == 0 ? is_second(key) : is_first(key)) refuse_distribution_keys(in_keys);
  const Tensor x = td[key];
  // The inner choice keeps the gradient at a probability of 0 from being NaN.
  return last_name(key) == "probs" ? where(x == 0, -INFINITY, log(where(x == 0, 1, x))) : x;
}

void refuse_distribution_keys(const Keys& in_keys) {
  fail(
      "ProbabilisticTensorDictModule: the in keys are the distribution's tensors, such as loc and scale, or logits and "
      "an optional mask; got {}",
      quoted_list(in_keys));
}

}  // namespace sheaf::detail
