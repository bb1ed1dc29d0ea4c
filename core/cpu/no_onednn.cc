// Without oneDNN, our own kernel takes the large products too, and convolutions go by way of patches.

#include "core/base/fail.h"
#include "core/cpu/gemm.h"

namespace sheaf::detail::cpu {

void large_gemm(const Gemm& job) {
  Gemm plain = job;
  plain.activation = Activation::none;
  small_gemm(plain);
}

bool large_bf16_gemm(const Gemm& /*job*/) { return false; }

void run(const Convolution& job) { fail("{}: this sheaf was built without oneDNN", job.name()); }

}  // namespace sheaf::detail::cpu

bool sheaf::detail::can_convolve(const Convolution& /*job*/) { return false; }
