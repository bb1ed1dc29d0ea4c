// A product with its bias and tanh, which cuBLASLt lacks. It is for products so small that a second launch would cost
// more than the work, so it is as plain as can be: a thread for each result.

#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/small_product.h"

namespace sheaf::detail::cu {
namespace {

__global__ void tanh_product_kernel(const __grid_constant__ Gemm job) {
  const auto at = static_cast<unsigned>(first_item()), n = static_cast<unsigned>(job.n);
  if (at >= job.m * job.n) return;
  const unsigned row = at / n, column = at % n;
  const std::int64_t a_step = job.a.transposed ? job.a.ld : 1, b_step = job.b.transposed ? 1 : job.b.ld;
  const float *a = job.a.as<float>() + row * (job.a.transposed ? 1 : job.a.ld),
              *b = job.b.as<float>() + column * (job.b.transposed ? job.b.ld : 1);
  float sum = 0;
#pragma unroll 8
  for (int i = 0; i < static_cast<int>(job.k); ++i) sum += a[i * a_step] * b[i * b_step];
  if (job.accumulate) sum += job.c.as<float>()[at];
  if (job.bias.data != nullptr) sum += job.bias.as<float>()[column];
  job.c.as<float>()[at] = scalar_math::Tanh::value(sum);
}

}  // namespace

void multiply_with_tanh(const Queue& queue, const Gemm& job) {
  // Small blocks spread the work over more of the GPU.
  constexpr int threads = 2 * warp_threads;
  launch("small product", queue, {ceil_div(job.m * job.n, threads), threads}, tanh_product_kernel, job);
}

}  // namespace sheaf::detail::cu
