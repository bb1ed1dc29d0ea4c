#include "tests/simulator/streams.h"

#include <algorithm>
#include <chrono>
#include <queue>
#include <thread>
#include <utility>

#include "tests/simulator/memory.h"

struct CUevent_st {
  int device;
  sheaf::simulator::Mark mark;
  /// Null unless it keeps time. Each record has its own.
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  /// In place of the mark, if it was last recorded in a capture.
  std::shared_ptr<CUgraph_st> capture = {};
  std::vector<std::size_t> tips = {};
};

struct CUgraphExec_st {
  int device;
  std::vector<CUgraph_st::Node> nodes;
  sheaf::simulator::GraphShape shape;
};

namespace sheaf::simulator {
namespace {

thread_local int captures_here = 0;
thread_local GraphShape last_graph_here;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

/// The default streams come first. None is ever freed, so a mark stays good and a stale handle is recognised.
std::deque<Stream>& streams() {
  static auto& all = *[] {
    auto* made = new std::deque<Stream>(max_devices);
    for (int i = 0; i < max_devices; ++i) (*made)[static_cast<std::size_t>(i)].device = i;
    return made;
  }();
  return all;
}

bool is_reached(Mark mark) { return mark.stream == nullptr || mark.stream->done >= mark.count; }

void run_newest_first() {
  std::vector<Stream*> busy;
  for (Stream& stream : streams()) busy.push_back(&stream);
  while (std::erase_if(busy, [](const Stream* stream) { return stream->tasks.empty(); }), !busy.empty()) {
    Stream* newest = std::ranges::max(busy, {}, [](const Stream* stream) { return stream->tasks.front().ticket; });
    if (!reach({newest, newest->done + 1})) std::erase(busy, newest);
  }
}

bool run_until(Mark mark) {
  if (machine().schedule == Schedule::early) run_newest_first();
  return reach(mark);
}

cudaError_t health_of(Mark mark) {
  return mark.stream != nullptr ? machine().health[mark.stream->device] : cudaSuccess;
}

/// Only a collective can hold work up. The wait then lets go of the machine, so that another thread can end it.
cudaError_t block_until(Mark mark) {
  require(!is_capturing_here(), "the host waited for a stream or an event during a capture");
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const cudaError_t status = runtime_call([&] { return run_until(mark) ? health_of(mark) : cudaErrorNotReady; });
    if (status != cudaErrorNotReady) return status;
    require(std::chrono::steady_clock::now() - start < std::chrono::seconds(30),
            "the host waits for a collective that has failed, and would hang");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// Work is never ready when first asked about. Asking again counts as waiting, or a polling loop would never end.
cudaError_t poll(Mark mark) {
  require(!is_capturing_here(), "a stream or an event was queried during a capture");
  if (is_reached(mark)) return health_of(mark);
  if (mark.stream->polled < mark.count) {
    mark.stream->polled = mark.count;
    return cudaErrorNotReady;
  }
  ++machine().counters.synchronisations;
  return run_until(mark) ? health_of(mark) : cudaErrorNotReady;
}

Mark end_of(cudaStream_t handle) {
  Stream& stream = resolve(handle);
  require(!stream.capture, "a capturing stream was waited for, queried or marked with an event");
  return stream.end();
}

/// Whether all of a capture leads to these nodes.
bool is_joined(const CUgraph_st& graph, const std::vector<std::size_t>& tips) {
  std::vector<bool> leads(graph.nodes.size());
  for (const std::size_t tip : tips) leads[tip] = true;
  for (std::size_t i = leads.size(); i-- > 0;) {
    if (!leads[i]) return false;
    for (const std::size_t need : graph.nodes[i].needs) leads[need] = true;
  }
  return true;
}

/// Takes the newest node that is ready, so that work overtakes whatever it has no edge from.
CUgraphExec_st in_worst_order(const CUgraph_st& graph) {
  CUgraphExec_st result = {graph.device, {}, {}};
  std::vector<std::vector<std::size_t>> followers(graph.nodes.size());
  std::vector<std::size_t> missing;
  std::vector<std::int64_t> chains(graph.nodes.size());
  std::priority_queue<std::size_t> ready;
  for (const CUgraph_st::Node& node : graph.nodes) {
    for (const std::size_t need : node.needs) followers[need].push_back(missing.size());
    if (node.needs.empty()) ready.push(missing.size());
    missing.push_back(node.needs.size());
  }
  while (!ready.empty()) {
    const std::size_t i = ready.top();
    ready.pop();
    result.nodes.push_back(graph.nodes[i]);
    if (graph.nodes[i].is_launch) ++result.shape.launches, ++chains[i];
    result.shape.longest_chain = std::max(result.shape.longest_chain, chains[i]);
    for (const std::size_t next : followers[i]) {
      chains[next] = std::max(chains[next], chains[i]);
      if (--missing[next] == 0) ready.push(next);
    }
  }
  return result;
}

template <class Resource>
cudaError_t adopt(Resource** result, Resource* made) {
  *result = made;
  ++machine().counters.resources;
  return cudaSuccess;
}

template <class Resource>
cudaError_t destroy(Resource* resource) {
  const auto lock = lock_machine();
  machine().has_context[current_device] = true;
  delete resource;
  --machine().counters.resources;
  return cudaSuccess;
}

}  // namespace

Stream& resolve(cudaStream_t handle, int device) {
  Stream& stream = handle != nullptr ? *handle : streams()[static_cast<std::size_t>(device)];
  require(!stream.is_destroyed, "a stream was used after cudaStreamDestroy");
  return stream;
}

bool reach(Mark mark) {
  while (!is_reached(mark)) {
    Stream& stream = *mark.stream;
    const Task& task = stream.tasks.front();
    if (task.gate) {
      require(!std::exchange(stream.is_blocked, true), "streams wait for each other in a circle");
      const bool is_open = task.gate();
      stream.is_blocked = false;
      if (!is_open) return false;
    }
    if (task.work && machine().health[stream.device] == cudaSuccess) {
      const Access access(stream.device);
      task.work();
    }
    stream.tasks.pop_front();
    ++stream.done;
  }
  return true;
}

GraphShape last_graph() { return last_graph_here; }

bool is_capturing_here() { return captures_here > 0 && capture_mode != cudaStreamCaptureModeRelaxed; }

cudaError_t launch_work(cudaStream_t stream, std::function<void()> work) {
  return runtime_call([&] {
    if (resolve(stream).device != current_device) return cudaErrorInvalidResourceHandle;
    require(captures_here == 0 || resolve(stream).capture,
            "a capturing thread launched work on a stream outside its capture, which no replay would repeat");
    if (should_fail(Failure::launch)) return cudaErrorLaunchOutOfResources;
    if (should_fail(Failure::crash))
      work = [device = current_device] { machine().health[device] = cudaErrorLaunchFailure; };
    ++machine().counters.launches;
    resolve(stream).push(std::move(work));
    if (resolve(stream).capture) resolve(stream).capture->nodes.back().is_launch = true;
    return cudaSuccess;
  });
}

}  // namespace sheaf::simulator

using namespace sheaf::simulator;

void CUstream_st::push(std::function<void()> work, std::function<bool()> gate) {
  static std::uint64_t tickets = 0;
  if (!capture) return tasks.push_back({std::move(work), std::move(gate), tickets++});
  require(!gate, "a capture waits for work outside it");
  capture->nodes.push_back({std::move(work), std::exchange(tips, {capture->nodes.size()})});
}

void CUstream_st::push_collective(std::function<void(CUstream_st&)> queue) {
  if (!capture) return queue(*this);
  capture->nodes.push_back({{}, std::exchange(tips, {capture->nodes.size()}), true, std::move(queue)});
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* result, unsigned flags) {
  return runtime_call([&] {
    require(flags == cudaStreamNonBlocking, "only non-blocking streams are simulated");
    streams().emplace_back().device = current_device;
    return adopt(result, &streams().back());
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    resolve(stream).is_destroyed = true;
    --machine().counters.resources;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  auto lock = lock_machine();
  ++machine().counters.synchronisations;
  const Mark end = end_of(stream);
  lock.unlock();
  return block_until(end);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call([&] { return poll(end_of(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call([&] {
    Stream& waiting = resolve(stream);
    if (event->capture) {
      require(!waiting.capture || waiting.capture == event->capture, "a capture waits for an event of another");
      waiting.capture = event->capture;
      waiting.tips.insert(waiting.tips.end(), event->tips.begin(), event->tips.end());
    } else {
      waiting.push({}, [mark = event->mark] { return reach(mark); });
    }
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* result, unsigned flags) {
  return runtime_call([&] {
    auto* event = new CUevent_st{current_device, {}, {}};
    if ((flags & cudaEventDisableTiming) == 0) event->time = std::make_shared<std::chrono::steady_clock::time_point>();
    return adopt(result, event);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] {
    if (event->device != resolve(stream).device) return cudaErrorInvalidResourceHandle;
    event->capture = resolve(stream).capture;
    event->tips = resolve(stream).tips;
    if (event->capture && !event->time) return cudaSuccess;
    if (event->time) {
      event->time = std::make_shared<std::chrono::steady_clock::time_point>();
      resolve(stream).push([time = event->time] { *time = std::chrono::steady_clock::now(); });
    }
    event->mark = end_of(stream);
    return cudaSuccess;
  });
}

// This is how long the simulation took.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call([&] {
    for (cudaEvent_t event : {start, end}) {
      if (!event->time || event->mark.stream == nullptr || event->device != start->device)
        return cudaErrorInvalidResourceHandle;
      if (!is_reached(event->mark)) return cudaErrorNotReady;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  auto lock = lock_machine();
  const Mark mark = event->mark;
  machine().counters.synchronisations += is_reached(mark) ? 0 : 1;
  lock.unlock();
  return block_until(mark);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call([&] { return poll(event->mark); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    require(mode == cudaStreamCaptureModeThreadLocal, "only thread-local capture is simulated");
    if (stream == nullptr || stream->capture) return cudaErrorStreamCaptureUnsupported;
    resolve(stream).capture = std::make_shared<CUgraph_st>(CUgraph_st{stream->device});
    ++captures_here;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* result) {
  return runtime_call([&] {
    if (!resolve(stream).capture || captures_here == 0) return cudaErrorStreamCaptureWrongThread;
    --captures_here;
    const std::shared_ptr<CUgraph_st> graph = stream->capture;
    const bool has_loose_ends = !is_joined(*graph, stream->tips);
    for (Stream& member : streams()) {
      if (member.capture == graph) member.capture.reset(), member.tips.clear();
    }
    *result = nullptr;
    if (has_loose_ends) return cudaErrorStreamCaptureUnjoined;
    return should_fail(Failure::capture) ? cudaErrorStreamCaptureInvalidated : adopt(result, new CUgraph_st(*graph));
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* result, cudaGraph_t graph, unsigned long long /*flags*/) {
  return runtime_call([&] { return adopt(result, new CUgraphExec_st(in_worst_order(*graph))); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  require(graph->device == current_device, "a graph was launched on another device than it was captured on");
  last_graph_here = graph->shape;
  const auto lock = lock_machine();
  const cudaError_t status = launch_work(stream, [] {});
  if (status != cudaSuccess) return status;
  for (const CUgraph_st::Node& node : graph->nodes)
    node.queue ? node.queue(resolve(stream)) : resolve(stream).push(node.work);
  return status;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy(graph); }

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
