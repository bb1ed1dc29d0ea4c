#include "core/cpu/onednn.h"

#include <algorithm>
#include <unordered_map>

#include "core/cpu/gemm.h"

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

bool large_bf16_gemm(const Gemm& job) {
  using dnnl::memory;
  if (job.accumulate || !has_bf16_instructions()) return false;
  const auto layout = [&](std::int64_t rows, std::int64_t columns, std::int64_t ld, bool is_transposed) {
    return memory::desc({rows, columns}, type_of(job.dtype), is_transposed ? memory::dims{1, ld} : memory::dims{ld, 1});
  };
  const memory::desc a = layout(job.m, job.k, job.a.ld, job.a.transposed),
                     b = layout(job.k, job.n, job.b.ld, job.b.transposed), c = layout(job.m, job.n, job.n, false),
                     bias = job.bias.data != nullptr ? layout(1, job.n, job.n, false) : memory::desc();
  return call_onednn("matmul", [&] {
    const auto found = describe<dnnl::matmul>(std::tuple(a, b, bias, c));
    if (!is_fast(found)) return false;
    std::unordered_map<int, memory> arguments = {{DNNL_ARG_SRC, {a, engine(), job.a.data}},
                                                 {DNNL_ARG_WEIGHTS, {b, engine(), job.b.data}},
                                                 {DNNL_ARG_DST, {c, engine(), job.c.data}}};
    if (job.bias.data != nullptr) arguments[DNNL_ARG_BIAS] = {bias, engine(), job.bias.data};
    // oneDNN keeps the code that it has generated in a cache of its own.
    dnnl::primitive(found).execute(dnnl::stream(engine()), arguments);
    return true;
  });
}

}  // namespace sheaf::detail::cpu
