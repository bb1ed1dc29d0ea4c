// Kernels that go along a line in order, with a thread for each line. In RL there are many lines and they are short:
// environments by steps, or a batch by its few actions.

#include "core/jobs/backend.h"
#include "core/jobs/lines.h"
#include "cuda/kernels/report_fault.cuh"

namespace sheaf::detail::cu {
namespace {

template <class T>
__global__ void cumsum_kernel(const __grid_constant__ Cumsum job) {
  for (std::int64_t line = first_item(); line < job.outer * job.inner; line += item_step()) cumsum_line<T>(job, line);
}

template <class T>
__global__ void cumprod_kernel(const __grid_constant__ Cumprod job) {
  for (std::int64_t line = first_item(); line < job.outer * job.inner; line += item_step()) cumprod_line<T>(job, line);
}

template <class Stored>
__global__ void gae_kernel(const __grid_constant__ Gae job) {
  for (std::int64_t line = first_item(); line < job.outer * job.inner; line += item_step()) gae_line<Stored>(job, line);
}

template <class Stored>
__global__ void categorical_kernel(const __grid_constant__ Categorical job, Fault* fault, const char* op,
                                   const char* message) {
  for (std::int64_t i = first_item(); i < job.count; i += item_step()) {
    if (!categorical_line<Stored>(job, i))
      report_fault(fault, op, job.chosen.as<std::int64_t>()[i], job.classes, message);
  }
}

}  // namespace

void run(const Cumsum& job) {
  const Queue queue(job.device);
  const auto kernel = with_compute_type(job.dtype, [](auto type) { return &cumsum_kernel<decltype(type)>; });
  launch("cumsum", queue, grid_for(queue, job.outer * job.inner), kernel, job);
}

void run(const Cumprod& job) {
  const Queue queue(job.device);
  const auto kernel = with_compute_type(job.dtype, [](auto type) { return &cumprod_kernel<decltype(type)>; });
  launch(job.name(), queue, grid_for(queue, job.outer * job.inner), kernel, job);
}

void run(const Gae& job) {
  const Queue queue(job.device);
  const auto kernel = with_real_type(job.dtype, [](auto type) { return &gae_kernel<decltype(type)>; });
  launch("gae", queue, grid_for(queue, job.outer * job.inner), kernel, job);
}

void run(const Categorical& job) {
  const char* op = "Categorical";
  const Queue queue(job.device);
  const auto kernel = with_real_type(job.dtype, [](auto type) { return &categorical_kernel<decltype(type)>; });
  launch(op, queue, grid_for(queue, job.count), kernel, job, queue.gpu.fault(), op,
         job.uniform.data != nullptr ? no_class_message : nullptr);
}

}  // namespace sheaf::detail::cu
