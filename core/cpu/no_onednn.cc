// Without oneDNN, our own kernel takes the large products too.

#include "core/cpu/gemm.h"

namespace sheaf::detail::cpu {

void large_gemm(const Gemm& job) {
  Gemm plain = job;
  plain.activation = Activation::none;
  small_gemm(plain);
}

}  // namespace sheaf::detail::cpu
