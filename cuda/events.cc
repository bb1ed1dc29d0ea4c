// gpu::Event, and the timer's events.

#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "cuda/queue.h"
#include "sheaf/gpu.h"

namespace sheaf {

using namespace detail;
using namespace detail::cu;

namespace {

class GpuStamp final : public Stamp {
 public:
  explicit GpuStamp(const Queue& queue) : gpu_(queue.gpu) {
    queue.refuse_capture(op);
    event_ = make_event(cudaEventDefault);
    check(op, cudaEventRecord(event_.get(), queue.stream));
  }

  double seconds_since(const Stamp& earlier) const override {
    const DeviceGuard guard(gpu_.index());
    cudaEvent_t start = static_cast<const GpuStamp&>(earlier).event_.get();
    for (cudaEvent_t event : {start, event_.get()}) gpu_.wait(op, event);
    float milliseconds = 0;
    check(op, cudaEventElapsedTime(&milliseconds, start, event_.get()));
    return milliseconds * 1e-3;
  }

  bool has_come() const override {
    const DeviceGuard guard(gpu_.index());
    return is_finished(op, cudaEventQuery(event_.get()));
  }

 private:
  static constexpr const char* op = "Timer";
  Gpu& gpu_;
  OwnedEvent event_;
};

/// A queue that is not being captured.
struct LiveQueue : Queue {
  explicit LiveQueue(Device device) : Queue(device) { refuse_capture("Event"); }
};

}  // namespace

std::unique_ptr<Stamp> detail::stamp_gpu(Device device) { return std::make_unique<GpuStamp>(Queue(device)); }

namespace gpu {

Event::Event(Device device) : device_(device) {
  if (!device.is_cuda()) fail("Event: only a GPU has events, got {}; pass a cuda:N", device);
  const LiveQueue queue(device);
  event_ = make_event();
}

void Event::record() const { record(LiveQueue(device_).stream); }

void Event::record(Stream stream) const {
  const LiveQueue queue(device_);
  const cudaError_t status = cudaEventRecord(event_.get(), stream);
  if (status == cudaErrorInvalidResourceHandle && !succeeded(status))
    fail("Event: the stream is not one of {}; make an Event of the stream's own device", device_);
  check("Event", status);
}

void Event::wait() const { wait(LiveQueue(device_).stream); }

void Event::wait(Stream stream) const {
  const LiveQueue queue(device_);
  check("Event", cudaStreamWaitEvent(stream, event_.get(), 0));
}

bool Event::query() const {
  const LiveQueue queue(device_);
  const bool is_done = is_finished("Event", cudaEventQuery(event_.get()));
  queue.gpu.check_watched();
  return is_done;
}

void Event::synchronize() const {
  const LiveQueue queue(device_);
  queue.gpu.wait("Event", event_.get());
  queue.gpu.after_wait();
}

}  // namespace gpu
}  // namespace sheaf
