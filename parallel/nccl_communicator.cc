// Collectives among GPUs. Each rank has a stream of its own, which forks from the device's current one and joins it
// again, so a buffer needs no more care than an op's operand does.
//
// A failed collective never finishes and NCCL has no timeout. So while a communicator lives, every wait for one of its
// GPUs polls `check_progress`, which aborts all ranks on an error or at the deadline. A thread that is blocked inside
// CUDA cannot poll, so a watchdog thread keeps the deadline too.
//
// In a capture, a collective is queued on the capturing stream, and so becomes part of the graph.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

#include "core/base/fail.h"
#include "core/tensor/impl.h"
#include "cuda/nccl_table.h"
#include "cuda/queue.h"
#include "parallel/communicator.h"
#include "parallel/distributed/transport.h"

namespace sheaf::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

Seconds read_timeout() {
  const char* text = std::getenv("SHEAF_NCCL_TIMEOUT");
  if (text == nullptr) return Seconds(600);
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0))
    fail("NCCL: SHEAF_NCCL_TIMEOUT is a positive number of seconds, got \"{}\"", text);
  return Seconds(seconds);
}

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::i64: return ncclInt64;
    case DType::f16: return ncclFloat16;
    case DType::bf16: return ncclBfloat16;
    case DType::f32: return ncclFloat32;
    default: return ncclFloat64;
  }
}

struct Rank {
  Device device;
  cu::Gpu* gpu;
  cu::OwnedStream stream;
  /// Follows the latest collective.
  cu::OwnedEvent done;
  ncclComm_t comm = nullptr;
};

ncclUniqueId make_id() {
  ncclUniqueId id;
  const ncclResult_t result = cu::Nccl::get().ncclGetUniqueId(&id);
  if (result != ncclSuccess)
    fail("NCCL start: {}; set NCCL_DEBUG=WARN to see the cause", cu::Nccl::get().ncclGetErrorString(result));
  return id;
}

/// Before 2.26.2, NCCL can crash as a process makes its second non-blocking communicator.
void claim_communicator() {
  static std::atomic<bool> was_one_made = false;
  int version = 0;
  cu::Nccl::get().ncclGetVersion(&version);
  if (!was_one_made.exchange(true) || version >= NCCL_VERSION(2, 26, 2)) return;
  fail(
      "NCCL start: version {}.{}.{} can crash on a second communicator in one process; install 2.26.2 or later, or "
      "keep to one DataParallel or ProcessGroup",
      version / 10000, version / 100 % 100, version % 100);
}

struct Settings {
  /// This process has the ranks from `first_rank` on, of `size` in all.
  int first_rank, size;
  ncclUniqueId id;
  Seconds timeout;
  /// For messages: where the timeout is set, and what to do after a failure.
  const char *timeout_source, *remedy;
};

/// Holds all ranks for DataParallel, or one for a ProcessGroup.
class NcclCommunicator final : public Communicator, public GpuCollectives, cu::Watched, Immovable {
 public:
  NcclCommunicator(const std::vector<Device>& devices, const Settings& settings) : settings_(settings) {
    for (const Device device : devices) {
      if (!device.is_cuda() || std::ranges::count(devices, device) > 1) {
        fail("NCCL: each rank needs a GPU of its own, which {} is not; list distinct cuda:N", device);
      }
      const cu::Queue queue(device);
      ranks_.push_back({device, &queue.gpu, cu::make_stream(), cu::make_event()});
    }
    claim_communicator();
    // Only a non-blocking communicator can be aborted safely.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    on_all_ranks("start", [&](Rank& rank, std::size_t i) {
      return api_.ncclCommInitRankConfig(&rank.comm, settings.size, settings.id,
                                         settings.first_rank + static_cast<int>(i), &config);
    });
    try {
      watchdog_ = std::thread([this] { keep_deadline(); });
    } catch (const std::system_error& error) {
      give_up("start", fmt::format("cannot start a thread: {}", error.what()));
    }
    for (const Rank& rank : ranks_) rank.gpu->watch(*this);
  }

  ~NcclCommunicator() override {
    try {
      for (const Rank& rank : ranks_) {
        const cu::DeviceGuard guard(rank.device.index());
        rank.gpu->wait("NCCL", rank.stream.get());
      }
    } catch (const Error&) {
      // The work has failed, so there is nothing to wait for.
    }
    for (const Rank& rank : ranks_) rank.gpu->unwatch(*this);
    {
      const std::lock_guard lock(mutex_);
      is_ending_ = true;
    }
    ending_.notify_one();
    watchdog_.join();
    if (aborter_.joinable()) aborter_.join();
    // With no work left this only frees the ranks, and unlike ncclCommDestroy it cannot wait for one that has failed.
    abort_all(take_comms());
  }

  void broadcast(std::span<const Tensor> buffers) override {
    start_broadcast(buffers, 0);
    join();
  }

  void start_broadcast(const Tensor& buffer, int root) override { start_broadcast({&buffer, 1}, root); }

  void start_all_reduce(const Tensor& buffer, parallel::ReduceOp op) override {
    const ncclRedOp_t combine =
        op == parallel::ReduceOp::max ? ncclMax : (op == parallel::ReduceOp::min ? ncclMin : ncclSum);
    start("all_reduce", {&buffer, 1}, [&](const Rank& rank, const TensorImpl& own, cudaStream_t stream) {
      return api_.ncclAllReduce(own.data, own.data, static_cast<std::size_t>(own.numel), nccl_type(own.dtype), combine,
                                rank.comm, stream);
    });
  }

  void join() override {
    const std::lock_guard lock(callers_);
    for (const Rank& rank : ranks_) {
      const cu::Queue queue(rank.device);
      if (!queue.pool.is_private) cu::check("NCCL", cudaStreamWaitEvent(queue.stream, rank.done.get(), 0));
    }
    in_flight_.clear();
  }

  void follow_graph() override {
    const std::lock_guard turn(callers_);
    fork_streams();
    const std::lock_guard lock(mutex_);
    started_ = Clock::now();
    may_be_busy_ = true;
  }

  void require_health() override {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw_failure();
  }

  void reduce(std::span<const Tensor> buffers) override {
    start("reduce", buffers, [&](const Rank& rank, const TensorImpl& buffer, cudaStream_t stream) {
      return api_.ncclReduce(buffer.data, buffer.data, static_cast<std::size_t>(buffer.numel), nccl_type(buffer.dtype),
                             ncclSum, 0, rank.comm, stream);
    });
    join();
  }

 private:
  // As bytes, since NCCL has no bool.
  void start_broadcast(std::span<const Tensor> buffers, int root) {
    start("broadcast", buffers, [&](const Rank& rank, const TensorImpl& buffer, cudaStream_t stream) {
      const auto bytes = static_cast<std::size_t>(buffer.bytes());
      return api_.ncclBroadcast(buffer.data, buffer.data, bytes, ncclUint8, root, rank.comm, stream);
    });
  }

  template <class Call>
  void start(const char* op, std::span<const Tensor> buffers, Call call) {
    const std::lock_guard lock(callers_);
    if (const cu::Queue queue(ranks_[0].device); queue.pool.is_private) {
      if (ranks_.size() > 1) queue.refuse_capture(op);
      is_in_a_graph_ = true;
      return on_all_ranks(op,
                          [&](const Rank& rank, std::size_t i) { return call(rank, impl(buffers[i]), queue.stream); });
    }
    fork_streams();
    for (const Tensor& buffer : buffers) lend(impl(buffer), Use::update);
    on_all_ranks(op, [&](const Rank& rank, std::size_t i) { return call(rank, impl(buffers[i]), rank.stream.get()); });
    for (const Rank& rank : ranks_) {
      const cu::Queue queue(rank.device);
      cu::check(op, cudaEventRecord(rank.done.get(), rank.stream.get()));
    }
    in_flight_.insert(in_flight_.end(), buffers.begin(), buffers.end());
  }

  void fork_streams() const {
    for (const Rank& rank : ranks_)
      rank.gpu->order(StreamScope::current_pool(*rank.gpu).stream, *rank.gpu, rank.stream.get());
  }

  /// Makes one call for each rank, as a group, and returns when NCCL has queued them all.
  template <class Call>
  void on_all_ranks(const char* op, Call call) {
    const cu::DeviceGuard restore(ranks_.back().device.index());
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw_failure();
    started_ = Clock::now();
    may_be_busy_ = true;
    require(op, api_.ncclGroupStart());
    // Nothing may throw until the group is closed again.
    ncclResult_t result = ncclSuccess;
    for (std::size_t i = 0; i < ranks_.size() && is_fine(result); ++i) {
      const bool is_current = cu::succeeded(cudaSetDevice(ranks_[i].device.index()));
      result = is_current ? call(ranks_[i], i) : ncclUnhandledCudaError;
    }
    cu::succeeded(cudaSetDevice(ranks_.back().device.index()));
    const ncclResult_t closed = api_.ncclGroupEnd();
    require(op, is_fine(result) ? closed : result);
    for (const Rank& rank : ranks_) {
      for (; state_of(op, rank) == ncclInProgress; std::this_thread::yield()) check_deadline(op, rank);
    }
  }

  void check_progress() override {
    const std::lock_guard lock(mutex_);
    if (is_failure_unseen_) throw_failure();
    if (failure_.empty()) inspect();
  }

  void inspect() {
    constexpr const char* op = "collective";
    for (const Rank& rank : ranks_) state_of(op, rank);
    if (!may_be_busy_ || !is_overdue()) return;
    for (const Rank& rank : ranks_) {
      const cu::DeviceGuard guard(rank.device.index());
      if (!cu::is_finished(op, cudaStreamQuery(rank.stream.get()))) check_deadline(op, rank);
    }
    may_be_busy_ = false;
  }

  /// The watchdog. It calls neither CUDA nor NCCL until a deadline has passed.
  void keep_deadline() {
    std::unique_lock lock(mutex_);
    while (!ending_.wait_for(lock, std::chrono::milliseconds(100), [&] { return is_ending_; })) {
      if (!may_be_busy_ || !is_overdue() || !failure_.empty()) continue;
      try {
        const cu::DeviceGuard guard(ranks_[0].device.index());
        // Or its queries would spoil a capture that the program makes in the global mode.
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        cu::check("NCCL", cudaThreadExchangeStreamCaptureMode(&mode));
        inspect();
      } catch (const Error&) {
        // An error of CUDA's own is one that the program's next call gets too.
        is_failure_unseen_ = !failure_.empty();
      }
    }
  }

  ncclResult_t state_of(const char* op, const Rank& rank) {
    ncclResult_t state = ncclSuccess;
    require(op, api_.ncclCommGetAsyncError(rank.comm, &state));
    require(op, state);
    return state;
  }

  static bool is_fine(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }
  bool is_overdue() const { return Clock::now() - started_ > settings_.timeout; }

  void require(const char* op, ncclResult_t result) {
    if (!is_fine(result)) give_up(op, api_.ncclGetErrorString(result));
  }

  void check_deadline(const char* op, const Rank& rank) {
    if (!is_overdue()) return;
    give_up(op, fmt::format("{} is not done after {} s, the limit in {}", rank.device, settings_.timeout.count(),
                            settings_.timeout_source));
  }

  [[noreturn]] void give_up(const char* op, const std::string& reason) {
    failure_ = fmt::format("NCCL {}: {}; {}, and set NCCL_DEBUG=WARN to see the cause", op, reason, settings_.remedy);
    // An abort stops the kernels at once, but returns only when every graph that holds one has been destroyed.
    if (!is_in_a_graph_) {
      abort_all(take_comms());
    } else if (!aborter_.joinable()) {
      aborter_ = std::thread([this, comms = take_comms()] { abort_all(comms); });
    }
    throw_failure();
  }

  [[noreturn]] void throw_failure() {
    is_failure_unseen_ = false;
    throw Error(failure_);
  }

  std::vector<ncclComm_t> take_comms() {
    std::vector<ncclComm_t> comms;
    for (Rank& rank : ranks_) {
      if (rank.comm != nullptr) comms.push_back(std::exchange(rank.comm, nullptr));
    }
    return comms;
  }

  // As a group, since one rank's abort may wait for the others'.
  void abort_all(const std::vector<ncclComm_t>& comms) const noexcept {
    cu::prefer_existing_context();
    api_.ncclGroupStart();
    for (ncclComm_t comm : comms) api_.ncclCommAbort(comm);
    api_.ncclGroupEnd();
    cudaGetLastError();
  }

  const cu::Nccl& api_ = cu::Nccl::get();
  Settings settings_;
  std::vector<Rank> ranks_;
  /// Takes the calls in turn. Its holder may be blocked inside CUDA, so the watchdog never asks for it.
  std::mutex callers_;
  /// Kept until `join`, since the allocator does not know of our streams.
  PoolVector<Tensor> in_flight_;
  std::atomic<bool> is_in_a_graph_ = false;

  /// Guards the rest. One thread at a time may be inside NCCL, and any thread may wait for a GPU.
  std::mutex mutex_;
  Clock::time_point started_;
  std::string failure_;
  bool may_be_busy_ = false, is_failure_unseen_ = false, is_ending_ = false;
  std::condition_variable ending_;
  std::thread watchdog_, aborter_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const std::vector<Device>& devices) {
  const Settings settings = {0,
                             static_cast<int>(devices.size()),
                             make_id(),
                             read_timeout(),
                             "SHEAF_NCCL_TIMEOUT",
                             "all ranks were stopped, so make a new DataParallel"};
  return std::make_unique<NcclCommunicator>(devices, settings);
}

std::string identity_of_gpu(Device device) {
  cu::Gpu::of(device);  // Throws for a GPU that is not there.
  cudaDeviceProp properties{};
  cu::check("ProcessGroup", cudaGetDeviceProperties(&properties, device.index()));
  return {properties.uuid.bytes, sizeof properties.uuid.bytes};
}

std::unique_ptr<GpuCollectives> make_nccl_rank(Device device, int rank, int size, Seconds timeout,
                                               const std::function<std::string(const std::string&)>& share) {
  Settings settings = {rank,
                       size,
                       rank == 0 ? make_id() : ncclUniqueId(),
                       timeout,
                       "the ProcessGroup's options",
                       "this rank was stopped, so restart the job"};
  share(std::string(settings.id.internal, sizeof settings.id.internal))
      .copy(settings.id.internal, sizeof settings.id.internal);
  return std::make_unique<NcclCommunicator>(std::vector{device}, settings);
}

}  // namespace sheaf::detail
