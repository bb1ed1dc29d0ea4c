// Kernels that go along a line in order.
//
// In RL there are often many lines and they are short, such as environments by steps, and then a thread takes each.
// Where that would leave most of the GPU idle, a thread takes a segment: one launch sums the segments up, and a second
// goes through them again from the right start. Unlike CUB's scan, this gives the same sums on every run.

#include <cmath>

#include "core/jobs/backend.h"
#include "core/jobs/lines.h"
#include "core/jobs/triangles.h"
#include "core/kernels/divisor.h"
#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {
namespace {

template <class Scan>
struct Segments {
  Divisor lines;
  std::int64_t count, length;
  /// [count, lines].
  typename Scan::State* summaries;
};

/// Neighbouring threads take neighbouring lines.
template <class Scan, class Kind>
__global__ void scan_kernel(const __grid_constant__ Kind job, Segments<Scan> segments, bool writes) {
  const std::int64_t lines = segments.lines.value;
  for (std::int64_t item = first_item(); item < segments.count * lines; item += item_step()) {
    const std::int64_t segment = segments.lines.quotient_of(item), line = item - segment * lines;
    auto state = Scan::start();
    for (std::int64_t i = line; writes && i < item; i += lines) state = Scan::after(state, segments.summaries[i]);
    const std::int64_t first = line_start(line, job.length, job.inner), limit = (segment + 1) * segments.length;
    for (std::int64_t i = segment * segments.length; i < limit && i < job.length; ++i)
      Scan::step(job, first + (Scan::starts_at_end(job) ? job.length - 1 - i : i) * job.inner, state, writes);
    if (!writes) segments.summaries[item] = state;
  }
}

template <class Scan, class Kind>
void scan(const Kind& job) {
  const Queue queue(job.device);
  const std::int64_t lines = job.outer * job.inner;
  const auto pass = [&](const Segments<Scan>& segments, bool writes) {
    launch(job.name(), queue, grid_for(queue, segments.count * lines), scan_kernel<Scan, Kind>, job, segments, writes);
  };
  if (job.length <= 64 || lines >= 16384) return pass({Divisor(lines), 1, job.length, nullptr}, true);
  const auto length = static_cast<std::int64_t>(std::sqrt(job.length)), count = ceil_div(job.length, length);
  const Scratch<typename Scan::State> summaries(queue, count * lines);
  for (const bool writes : {false, true}) pass({Divisor(lines), count, length, summaries.data()}, writes);
}

template <class T>
__global__ void cumprod_grad_kernel(const __grid_constant__ Cumprod job) {
  for (std::int64_t line = first_item(); line < job.outer * job.inner; line += item_step())
    cumprod_grad_line<T>(job, line);
}

__global__ void unravel_kernel(const __grid_constant__ Unravel job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.count; i += item_step()) unravel_line(job, i);
}

template <class T>
__global__ void search_kernel(const __grid_constant__ Search job, Divisor count) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.rows * job.count; i += item_step())
    search_line<T>(job, count.quotient_of(i), i);
}

__global__ void pick_child_kernel(const __grid_constant__ PickChild job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.count; i += item_step()) pick_child_line(job, i);
}

/// A thread takes a matrix, which suits many small ones.
template <class T>
__global__ void cholesky_kernel(const __grid_constant__ Cholesky job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.batch; i += item_step()) factorise<T>(job, i);
}

template <class T>
__global__ void solve_kernel(const __grid_constant__ TriangularSolve job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.batch * job.columns.value; i += item_step()) {
    const std::int64_t matrix = job.columns.quotient_of(i);
    substitute<T>(job, matrix, i - matrix * job.columns.value, 1);
  }
}

__global__ void gamma_kernel(const __grid_constant__ Gamma job) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < job.numel; i += item_step()) gamma_element(job, i);
}

}  // namespace

void run(const Cumsum& job) {
  with_compute_type(job.dtype, [&](auto type) { scan<SumScan<decltype(type)>>(job); });
}

void run(const Cumprod& job) {
  if (job.grad.data == nullptr)
    return with_compute_type(job.dtype, [&](auto type) { scan<ProductScan<decltype(type)>>(job); });
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.outer * job.inner),
         job.dtype == DType::f64 ? cumprod_grad_kernel<double> : cumprod_grad_kernel<float>, job);
}

void run(const Gae& job) {
  with_real_type(job.dtype, [&](auto type) { scan<GaeScan<decltype(type)>>(job); });
}

void run(const Unravel& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.count), unravel_kernel, job);
}

void run(const Search& job) {
  const Queue queue(job.device);
  const auto kernel = with_compute_type(job.dtype, [](auto type) { return &search_kernel<decltype(type)>; });
  launch(job.name(), queue, grid_for(queue, job.rows * job.count), kernel, job, Divisor(job.count));
}

void run(const PickChild& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.count), pick_child_kernel, job);
}

void run(const Cholesky& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.batch),
         job.dtype == DType::f64 ? cholesky_kernel<double> : cholesky_kernel<float>, job);
}

void run(const TriangularSolve& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.batch * job.columns.value),
         job.dtype == DType::f64 ? solve_kernel<double> : solve_kernel<float>, job);
}

void run(const Gamma& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.numel), gamma_kernel, job);
}

}  // namespace sheaf::detail::cu
