#include <dnnl.h>

#include <algorithm>

#include "core/base/fail.h"
#include "core/cpu/gemm.h"
#include "core/cpu/threads.h"

namespace sheaf::detail::cpu {

void large_gemm(const Gemm& job) {
  auto* c = job.c.as<float>();
  for (std::int64_t row = 0; job.bias.data != nullptr && row < job.m; ++row)
    std::copy_n(job.bias.as<const float>(), job.n, c + row * job.n);
  const BudgetForOpenMP budget;
  const dnnl_status_t status =
      dnnl_sgemm(job.a.transposed ? 'T' : 'N', job.b.transposed ? 'T' : 'N', job.m, job.n, job.k, 1,
                 static_cast<const float*>(job.a.data), job.a.ld, static_cast<const float*>(job.b.data), job.b.ld,
                 job.accumulate || job.bias.data != nullptr ? 1 : 0, c, job.n);
  if (status != dnnl_success) fail("matmul: oneDNN failed with status {}", static_cast<int>(status));
}

}  // namespace sheaf::detail::cpu
