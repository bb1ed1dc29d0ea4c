// Memory, and the jobs that are no kernels. Each other kind has a source file of its own.

#include "core/jobs/backend.h"

#include "cuda/queue.h"

namespace sheaf::detail {
namespace cu {
namespace {

void queue_copy(const Queue& queue, const Transfer& job) {
  const bool is_upload = job.from.storage->device.is_cpu();
  const char* op = is_upload ? "copy to a GPU" : "copy to the host";
  queue.refuse_capture(op);
  queue.gpu.pending_copies().collect();
  check(op, cudaMemcpyAsync(job.to.data, job.from.data, static_cast<std::size_t>(job.bytes),
                            is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, queue.stream));
  queue.gpu.pending_copies().add(queue.stream, (is_upload ? job.from : job.to).storage->hold());
}

void copy_between(void* to, const Queue& target, const void* from, const Queue& source, std::size_t bytes) {
  constexpr const char* op = "copy between GPUs";
  for (const Queue* queue : {&target, &source}) queue->refuse_capture(op);
  source.gpu.reach(target.gpu);
  // Queued work on the target may still use this memory, and later work there needs the copy.
  target.gpu.order(target.stream, source.gpu, source.stream);
  check(op, cudaMemcpyPeerAsync(to, target.gpu.index(), from, source.gpu.index(), bytes, source.stream));
  source.gpu.order(source.stream, target.gpu, target.stream);
}

}  // namespace

void run(const Transfer& job) {
  const Device to = job.to.storage->device, from = job.from.storage->device;
  const auto bytes = static_cast<std::size_t>(job.bytes);
  if (job.is_queued) return queue_copy(Queue(job.device), job);
  if (to.is_cpu()) return Queue(from).download(job.to.data, job.from.data, bytes);
  const Queue target(to);
  if (from.is_cuda()) return copy_between(job.to.data, target, job.from.data, Queue(from), bytes);
  target.refuse_capture("copy to a GPU");
  target.gpu.staging().upload(target.stream, job.to.data, job.from.data, bytes);
}

void run(const Collective& job) { job.peers->run(job); }

void run(const Lend& /*job*/) {}

void run(const Wait& job) { Queue(job.device).synchronize("synchronize"); }

}  // namespace cu

void* allocate_on_gpu(Device device, std::size_t bytes) {
  cu::Gpu& gpu = cu::Gpu::of(device);
  return gpu.allocator().allocate(StreamScope::pool_for_work(gpu), bytes);
}

void release_on_gpu(Device device, void* data) noexcept {
  cu::Gpu& gpu = cu::Gpu::of(device);
  gpu.allocator().release(StreamScope::current_pool(gpu), data);
}

MemoryStats gpu_memory_stats(Device device) { return cu::Gpu::of(device).allocator().stats(); }

void empty_gpu_cache(Device device) {
  const cu::Queue queue(device);
  queue.refuse_capture("empty_cache");
  queue.gpu.allocator().empty();
  queue.gpu.pending_copies().collect();
  cu::empty_pinned_cache();
}

}  // namespace sheaf::detail
