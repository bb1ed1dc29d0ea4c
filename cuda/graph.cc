#include <deque>

#include "core/base/context.h"
#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"

namespace sheaf::detail {
namespace cu {
namespace {

constexpr const char* capture_op = "CapturedStep";

class CudaGraph final : public Graph {
 public:
  /// Each branch is a stream, with a pool for its kernels' scratch memory.
  CudaGraph(Device device, int branches) : device_(device) {
    // A graph's pool cannot use the cache's idle blocks, nor free them once the capture has begun.
    Gpu::of(device).allocator().empty();
    for (int i = 0; i < branches; ++i) pools_.emplace_back(device);
  }

  // The thread-local mode leaves the program's other threads free to allocate, and to wait for their own streams and
  // events. No mode lets any thread wait for the whole device.
  void capture(const std::function<void()>& work) {
    const DeviceGuard guard(device_.index());
    const Override capturing(thread_context.is_capturing, true);
    const StreamScope scope(pools_[0]);
    check(capture_op, cudaStreamBeginCapture(stream(0), cudaStreamCaptureModeThreadLocal));
    work();
    cudaGraph_t ended = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream(0), &ended);
    const OwnedGraph graph(ended);
    if (!succeeded(status)) {
      fail(
          "{}: CUDA rejected the capture on {}, so none of this step has run: {}; the function must not allocate, wait "
          "or leave a side stream unjoined with CUDA calls of its own, and no thread may call "
          "cudaDeviceSynchronize meanwhile",
          capture_op, device_, cudaGetErrorString(status));
    }
    cudaGraphExec_t executable = nullptr;
    check(capture_op, cudaGraphInstantiate(&executable, graph.get(), 0ULL));
    executable_.reset(executable);
  }

  /// In a capture, a wait for an event becomes an edge, and draws the waiting stream into the capture.
  void capture(std::span<const GraphNode> nodes, const std::function<void(std::size_t)>& queue) {
    const DeviceGuard guard(device_.index());
    const OwnedEvent marker = make_event();
    std::vector<OwnedEvent> done(nodes.size());
    for (const GraphNode& node : nodes) {
      for (const int earlier : node.waits_for) done[earlier] = make_event();
    }
    const auto order = [&](std::size_t earlier, std::size_t later) {
      // A failure here spoils the capture, which its end reports.
      succeeded(cudaEventRecord(marker.get(), stream(earlier)));
      succeeded(cudaStreamWaitEvent(stream(later), marker.get(), 0));
    };
    std::exception_ptr error;
    capture([&] {
      for (std::size_t branch = 1; branch < pools_.size(); ++branch) order(0, branch);
      try {
        for (std::size_t i = 0; i < nodes.size(); ++i) {
          const cudaStream_t own = stream(nodes[i].branch);
          const StreamScope scope(pools_[nodes[i].branch]);
          for (const int earlier : nodes[i].waits_for)
            check(capture_op, cudaStreamWaitEvent(own, done[earlier].get(), 0));
          queue(i);
          if (done[i]) check(capture_op, cudaEventRecord(done[i].get(), own));
        }
      } catch (...) {
        error = std::current_exception();
      }
      for (std::size_t branch = 1; branch < pools_.size(); ++branch) order(branch, 0);
    });
    if (error) std::rethrow_exception(error);
  }

  void launch() const override {
    const Queue queue(device_);
    check(capture_op, cudaGraphLaunch(executable_.get(), queue.stream));
    notify(&Observer::on_launch, "CUDA graph", false);
  }

 private:
  cudaStream_t stream(std::size_t branch) const { return pools_[branch].pool().stream; }

  Device device_;
  std::deque<PrivatePool> pools_;
  /// CUDA lets a launch in flight finish after this is destroyed.
  OwnedExecutable executable_;
};

}  // namespace

void run(const Replay& job) { job.graph->launch(); }

}  // namespace cu

std::unique_ptr<Graph> capture_graph(Device device, const std::function<void()>& work) {
  auto graph = std::make_unique<cu::CudaGraph>(device, 1);
  graph->capture(work);
  return graph;
}

std::unique_ptr<Graph> build_graph(Device device, std::span<const GraphNode> nodes,
                                   const std::function<void(std::size_t)>& queue) {
  int branches = 1;
  for (const GraphNode& node : nodes) branches = std::max(branches, node.branch + 1);
  auto graph = std::make_unique<cu::CudaGraph>(device, branches);
  graph->capture(nodes, queue);
  return graph;
}

}  // namespace sheaf::detail
