#include "sheaf/nn/probabilistic.h"

#include "core/fail.h"
#include "core/suggest.h"

namespace sheaf::detail {

void refuse_distribution_keys(const Keys& in_keys) {
  fail(
      "ProbabilisticTensorDictModule: the in keys are the distribution's tensors, such as loc and scale, or logits and "
      "an optional mask; got {}",
      quoted_list(in_keys));
}

}  // namespace sheaf::detail
