#include "core/base/context.h"
#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail {
namespace cu {
namespace {

class CudaGraph final : public Graph {
 public:
  CudaGraph(Device device, const std::function<void()>& work) : device_(device), pool_(device) {
    const DeviceGuard guard(device.index());
    const OwnedGraph graph = record(work);
    cudaGraphExec_t executable = nullptr;
    check(op, cudaGraphInstantiate(&executable, graph.get(), 0ULL));
    executable_.reset(executable);
  }

  void launch() const {
    const Queue queue(device_);
    check(op, cudaGraphLaunch(executable_.get(), queue.stream));
    notify(&Observer::on_launch, "CUDA graph", false);
  }

 private:
  static constexpr const char* op = "CapturedStep";

  // The thread-local mode leaves the program's other threads free to allocate, and to wait for their own streams and
  // events. No mode lets any thread wait for the whole device.
  OwnedGraph record(const std::function<void()>& work) const {
    cudaStream_t stream = pool_.pool().stream;
    const StreamScope scope(pool_);
    check(op, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    work();
    cudaGraph_t ended = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &ended);
    OwnedGraph graph(ended);
    if (!succeeded(status)) {
      fail(
          "{}: CUDA rejected the capture on {}, so none of this step has run: {}; the function must not allocate, wait "
          "or leave a side stream unjoined with CUDA calls of its own, and no thread may call "
          "cudaDeviceSynchronize meanwhile",
          op, device_, cudaGetErrorString(status));
    }
    return graph;
  }

  Device device_;
  PrivatePool pool_;
  /// CUDA lets a launch in flight finish after this is destroyed.
  OwnedExecutable executable_;
};

}  // namespace

void run(const Replay& job) { static_cast<const CudaGraph*>(job.graph)->launch(); }

}  // namespace cu

std::unique_ptr<Graph> capture_graph(Device device, const std::function<void()>& work) {
  // The graph's pool cannot use the cache's idle blocks, nor free them once the capture has begun.
  cu::Gpu::of(device).allocator().empty();
  return std::make_unique<cu::CudaGraph>(device, work);
}

bool is_capturing() { return StreamScope::capture() != nullptr; }

}  // namespace sheaf::detail
