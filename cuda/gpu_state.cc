#include "cuda/gpu_state.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "core/base/fail.h"

namespace sheaf::detail::cu {
namespace {

struct Census {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
};

const Census& census() {
  static const Census taken;
  return taken;
}

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check("cudaDeviceGetAttribute", cudaDeviceGetAttribute(&value, name, device));
  return value;
}

[[noreturn]] void refuse(Device device) {
  if (census().status != cudaSuccess) {
    fail("{}: there is no usable GPU ({}); check the driver with nvidia-smi, or use cpu:0", device,
         cudaGetErrorString(census().status));
  }
  fail("{}: no such device; gpu::device_count() is {}", device, census().count);
}

}  // namespace

namespace {

struct Slot {
  std::atomic<Gpu*> gpu = nullptr;
  std::mutex making;
};

std::vector<Slot>& slots() {
  static auto& all = *new std::vector<Slot>(static_cast<std::size_t>(gpu::device_count()));
  return all;
}

}  // namespace

Gpu& Gpu::of(Device device) {
  if (device.index() >= gpu::device_count()) refuse(device);
  Slot& slot = slots()[static_cast<std::size_t>(device.index())];
  if (slot.gpu == nullptr) {
    const DeviceGuard guard(device.index());
    const std::lock_guard lock(slot.making);
    if (slot.gpu == nullptr) slot.gpu = new Gpu(device.index());
  }
  return *slot.gpu;
}

Gpu::Gpu(int index)
    : index_(index),
      multiprocessors_(attribute(cudaDevAttrMultiProcessorCount, index)),
      major_version_(attribute(cudaDevAttrComputeCapabilityMajor, index)),
      stream_(make_stream()),
      fault_(make_pinned(sizeof(Fault))),
      allocator_(*this, stream_.get()),
      staging_(*this),
      marker_(make_event()) {
  *fault() = {};
}

// An event can be recorded only on a stream of its own device. Asking the stream itself needs CUDA 12.8.
bool Gpu::owns(cudaStream_t stream) {
  const DeviceGuard guard(index_);
  const std::lock_guard lock(mutex_);
  const cudaError_t status = cudaEventRecord(marker_.get(), stream);
  if (status != cudaErrorInvalidResourceHandle) check("cudaEventRecord", status);
  return succeeded(status);
}

// A wait holds on to the record that it saw, so one event serves every call.
void Gpu::order(cudaStream_t earlier, const Gpu& other, cudaStream_t later) {
  const DeviceGuard here(index_);
  const std::lock_guard lock(mutex_);
  check("cudaEventRecord", cudaEventRecord(marker_.get(), earlier));
  const DeviceGuard there(other.index_);
  check("cudaStreamWaitEvent", cudaStreamWaitEvent(later, marker_.get(), 0));
}

void Gpu::reach(const Gpu& other) {
  const DeviceGuard guard(index_);
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(reached_, other.index_) != reached_.end()) return;
  int is_possible = 0;
  check("cudaDeviceCanAccessPeer", cudaDeviceCanAccessPeer(&is_possible, index_, other.index_));
  // This fails if the program has done it already, or has too many peers. Copies work either way.
  if (is_possible != 0) succeeded(cudaDeviceEnablePeerAccess(other.index_, 0));
  reached_.push_back(other.index_);
}

// Work also ends when a watchdog aborts it, so each wait looks for a failure once more at its end.
void Gpu::wait(const char* op, cudaStream_t stream) {
  while (check_watched() && !is_finished(op, cudaStreamQuery(stream))) std::this_thread::yield();
  if (!check_watched()) check(op, cudaStreamSynchronize(stream));
}

void Gpu::wait(const char* op, cudaEvent_t event) {
  while (check_watched() && !is_finished(op, cudaEventQuery(event))) std::this_thread::yield();
  if (!check_watched()) check(op, cudaEventSynchronize(event));
}

void Gpu::throw_any_fault() {
  for (const Slot& slot : slots()) {
    if (Gpu* gpu = slot.gpu) gpu->throw_fault();
  }
}

void Gpu::after_wait() {
  pending_copies_.collect();
  throw_any_fault();
}

void Gpu::throw_fault() {
  if (std::atomic_ref(fault()->op).load() == nullptr) return;
  const std::lock_guard lock(mutex_);
  const char* op = std::atomic_ref(fault()->op).exchange(nullptr);
  if (op == nullptr) return;
  const std::int64_t position = fault()->position, size = fault()->size, note = fault()->note;
  const char* message = fault()->message;
  std::atomic_ref(fault()->claimed).store(0);
  if (message != nullptr)
    fail("{} (found on cuda:{} after that call had returned)",
         fmt::format(fmt::runtime(message), op, position, size, note), index_);
  fail("{}: index {} is out of range for an axis of size {}; cuda:{} skipped it, so that call's result is incomplete",
       op, position, size, index_);
}

void Gpu::watch(Watched& work) {
  const std::lock_guard lock(watched_mutex_);
  watched_.push_back(&work);
}

void Gpu::unwatch(Watched& work) {
  const std::lock_guard lock(watched_mutex_);
  std::erase(watched_, &work);
}

bool Gpu::check_watched() {
  const std::lock_guard lock(watched_mutex_);
  for (Watched* work : watched_) work->check_progress();
  return !watched_.empty();
}

}  // namespace sheaf::detail::cu

int sheaf::gpu::device_count() {
  const auto& census = detail::cu::census();
  return census.status == cudaSuccess ? census.count : 0;
}
