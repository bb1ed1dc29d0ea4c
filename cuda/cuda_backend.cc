#include "cuda/cuda_backend.h"

#include "cuda/queue.h"

namespace sheaf::detail {

Backend& cuda_backend() {
  static constinit cu::CudaBackend instance;
  return instance;
}

namespace cu {
namespace {

void upload(void* to, const Queue& queue, const void* from, std::size_t bytes) {
  queue.refuse_capture("copy to a GPU");
  queue.gpu.staging().upload(queue.stream, to, from, bytes);
}

void download(void* to, const void* from, const Queue& queue, std::size_t bytes) {
  constexpr const char* op = "copy to the host";
  queue.refuse_capture(op);
  // A copy to pageable memory may block, where no one could see a failed collective. It would also be left to land
  // in memory that the caller has freed, if the wait for it threw.
  if (queue.gpu.check_watched()) queue.synchronize(op);
  check(op, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue.stream));
  check(op, cudaStreamSynchronize(queue.stream));
  queue.gpu.after_wait();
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

void* CudaBackend::allocate(Device device, std::size_t bytes) {
  Gpu& gpu = Gpu::of(device);
  return gpu.allocator().allocate(StreamScope::pool_for_work(gpu), bytes);
}

void CudaBackend::release(Device device, void* data, std::size_t /*bytes*/) noexcept {
  Gpu& gpu = Gpu::of(device);
  gpu.allocator().release(StreamScope::current_pool(gpu), data);
}

MemoryStats CudaBackend::memory_stats(Device device) { return Gpu::of(device).allocator().stats(); }

void CudaBackend::empty_cache(Device device) {
  const Queue queue(device);
  queue.refuse_capture("empty_cache");
  queue.gpu.allocator().empty();
  queue.gpu.pending_copies().collect();
  empty_pinned_cache();
}

void CudaBackend::synchronize(Device device) { Queue(device).synchronize("synchronize"); }

void CudaBackend::transfer(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) {
  if (from_device.is_cpu()) return upload(to, Queue(to_device), from, bytes);
  if (to_device.is_cpu()) return download(to, from, Queue(from_device), bytes);
  const Queue target(to_device), source(from_device);
  copy_between(to, target, from, source, bytes);
}

}  // namespace cu
}  // namespace sheaf::detail
