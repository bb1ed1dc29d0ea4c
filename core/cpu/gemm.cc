#include "core/cpu/gemm.h"

#include <functional>

#include "core/base/host_pool.h"
#include "core/cpu/rectangles.h"
#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {
namespace {

Plane plane_of(const void* data, DType dtype, std::int64_t row_stride) {
  return {static_cast<char*>(const_cast<void*>(data)), dtype, row_stride, 1};
}

/// Below this our kernel is about level with oneDNN or ahead, and spares its allocations and its slow first call.
bool is_large(const Gemm& job) {
  return std::min({job.m, job.n, job.k}) > 64 && job.m * job.n * job.k > std::int64_t{1} << 22;
}

void multiply(const Gemm& job);

/// Half precision computes in f32.
void multiply_widened(const Gemm& job) {
  const auto widen = [&](const void* data, std::int64_t rows, std::int64_t columns, std::int64_t ld) {
    PoolVector<float> wide(static_cast<std::size_t>(rows * columns));
    if (data != nullptr)
      copy_plane(plane_of(wide.data(), DType::f32, columns), plane_of(data, job.dtype, ld), rows, columns);
    return wide;
  };
  const std::int64_t a_width = job.a.transposed ? job.m : job.k, b_width = job.b.transposed ? job.k : job.n;
  auto a = widen(job.a.data, job.m * job.k / a_width, a_width, job.a.ld);
  auto b = widen(job.b.data, job.k * job.n / b_width, b_width, job.b.ld);
  auto bias = widen(job.bias.data, 1, job.n, 0);
  auto c = widen(job.accumulate ? job.c.data : nullptr, job.m, job.n, job.n);
  Gemm wide = job;
  wide.dtype = DType::f32;
  wide.a = {{a.data(), {}, {}}, job.a.transposed, a_width, 0};
  wide.b = {{b.data(), {}, {}}, job.b.transposed, b_width, 0};
  wide.c.data = c.data();
  if (job.bias.data != nullptr) wide.bias.data = bias.data();
  wide.activation = Activation::none;
  multiply(wide);
  copy_plane(plane_of(job.c.data, job.dtype, job.n), plane_of(c.data(), DType::f32, job.n), job.m, job.n);
}

/// An f32 sum that long loses its later terms, so it goes by halves, as a reduction does.
constexpr std::int64_t deepest = 8192;

void multiply_by_halves(const Gemm& job) {
  PoolVector<float> rest(static_cast<std::size_t>(job.m * job.n));
  Gemm half = job;
  half.k = job.k / 2;
  half.activation = Activation::none;
  multiply(half);
  half.a.data = job.a.as<float>() + half.k * (job.a.transposed ? job.a.ld : 1);
  half.b.data = job.b.as<float>() + half.k * (job.b.transposed ? 1 : job.b.ld);
  half.k = job.k - half.k;
  half.c.data = rest.data();
  half.bias = {};
  half.accumulate = false;
  multiply(half);
  std::transform(rest.begin(), rest.end(), job.c.as<float>(), job.c.as<float>(), std::plus());
}

void multiply(const Gemm& job) {
  if (job.dtype != compute_type(job.dtype)) {
    if (job.dtype != DType::bf16 || job.m * job.n * job.k <= 1 << 22 || !large_bf16_gemm(job)) multiply_widened(job);
  } else if (job.dtype == DType::f32 && job.k > deepest) {
    multiply_by_halves(job);
  } else if (job.dtype == DType::f32 && is_large(job)) {
    large_gemm(job);
  } else {
    small_gemm(job);
    if (job.activation == Activation::relu) return;
  }
  if (job.activation != Activation::none) run(job.activation_pass());
}

}  // namespace

void run(const Gemm& job) {
  if (job.batch == 1) return multiply(job);
  if (job.m * job.n * job.k <= 64 && job.dtype == compute_type(job.dtype)) return tiny_gemms(job);
  Gemm one = job;
  for (std::int64_t i = 0; i < job.batch; ++i) {
    one.a.data = plane_of(job.a.data, job.dtype, job.a.batch_stride).from(i, 0).data;
    one.b.data = plane_of(job.b.data, job.dtype, job.b.batch_stride).from(i, 0).data;
    one.c.data = plane_of(job.c.data, job.dtype, job.m * job.n).from(i, 0).data;
    multiply(one);
  }
}

}  // namespace sheaf::detail::cpu
