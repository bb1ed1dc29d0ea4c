// A stand-in for NCCL's non-blocking communicators. The n-th call of each rank joins the n-th collective, which runs
// once every rank's stream has reached it. One thread drives all ranks, or each has its own, as if it were a process.

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "core/kernels/convert.h"
#include "tests/simulator/libraries.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/streams.h"

namespace sheaf::simulator {
namespace {

/// What all ranks must agree on.
struct Signature {
  bool is_reduce;
  std::size_t count;
  DType dtype;
  /// -1 for an all-reduce.
  int root;
  ncclRedOp_t op = ncclSum;
  bool operator==(const Signature&) const = default;
};

struct Arrival {
  const void* send;
  void* receive;
  /// The work ahead of it on its stream.
  Mark before;
};

struct Collective {
  Signature signature;
  std::vector<std::optional<Arrival>> arrivals;
  bool is_stuck = false, is_done = false;
};

struct Clique {
  std::vector<int> devices;
  std::vector<std::thread::id> threads;
  /// Those that some rank has yet to join, by number.
  std::map<std::uint64_t, std::shared_ptr<Collective>> forming;
  ncclResult_t error = ncclSuccess;
  std::vector<bool> is_aborted;
};

}  // namespace
}  // namespace sheaf::simulator

struct ncclComm {
  std::shared_ptr<void> clique;
  int rank, device;
  std::uint64_t calls = 0;
  /// What the last group left to do. It happens only when the state is asked for, and not on the first asking.
  std::vector<std::function<void()>> unfinished = {};
  bool was_asked = false;
  /// Each graph that holds one of its collectives has a copy.
  std::shared_ptr<void> in_graphs = std::make_shared<char>();
};

namespace sheaf::simulator {
namespace {

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<std::pair<ncclComm_t, std::function<void()>>> calls;
};

thread_local Group group;

Clique& clique_of(ncclComm_t comm) { return *static_cast<Clique*>(comm->clique.get()); }

template <class Stored>
void combine(const Collective& collective) {
  using T = detail::ComputeType<Stored>;
  const auto [is_reduce, count, dtype, root, op] = collective.signature;
  std::vector<Stored> result(count);
  for (int rank = 0; const auto& arrival : collective.arrivals) {
    const Access access(arrival->before.stream->device);
    const auto* send = static_cast<const Stored*>(arrival->send);
    if (!is_reduce && rank == root) std::memcpy(result.data(), send, count * sizeof(Stored));
    for (std::size_t i = 0; is_reduce && i < count; ++i) {
      const T total = detail::convert<T>(result[i]), next = detail::convert<T>(send[i]);
      const T extreme = op == ncclMax ? std::max(total, next) : std::min(total, next);
      result[i] = detail::convert<Stored>(rank == 0 ? next : (op == ncclSum ? total + next : extreme));
    }
    ++rank;
  }
  for (int rank = 0; const auto& arrival : collective.arrivals) {
    const Access access(arrival->before.stream->device);
    if (!is_reduce || root < 0 || rank == root) std::memcpy(arrival->receive, result.data(), count * sizeof(Stored));
    ++rank;
  }
}

bool complete(const Clique& clique, Collective& collective, int rank) {
  if (collective.is_done || clique.is_aborted[static_cast<std::size_t>(rank)]) return true;
  if (std::ranges::count(clique.is_aborted, true) > 0) return false;
  for (const auto& arrival : collective.arrivals) {
    const bool may_yet_come = clique.threads.front() != clique.threads.back();
    require(arrival.has_value() || may_yet_come, "a collective can never complete, because a rank has not called it");
    if (!arrival || !reach(arrival->before)) return false;
  }
  if (collective.is_stuck) return false;
  detail::with_type(collective.signature.dtype, [&]<class Stored>(Stored) {
    if constexpr (!std::same_as<Stored, bool>) combine<Stored>(collective);
  });
  return collective.is_done = true;
}

void arrive(ncclComm_t comm, Signature signature, const void* send, void* receive, Stream& stream) {
  Clique& clique = clique_of(comm);
  const std::uint64_t number = comm->calls++;
  std::shared_ptr<Collective>& slot = clique.forming[number];
  if (!slot) {
    const bool errs = should_fail(Failure::nccl_error), hangs = should_fail(Failure::nccl_hang);
    if (errs) clique.error = ncclSystemError;
    slot = std::make_shared<Collective>(Collective{signature, {clique.devices.size(), std::nullopt}, errs || hangs});
  }
  require(slot->signature == signature, "the ranks of a collective disagree on its kind, count, type or root");
  slot->arrivals[static_cast<std::size_t>(comm->rank)] = {send, receive, stream.end()};
  stream.push({}, [owner = comm->clique, &clique, collective = slot, rank = comm->rank] {
    return complete(clique, *collective, rank);
  });
  if (std::ranges::all_of(slot->arrivals, &std::optional<Arrival>::has_value)) clique.forming.erase(number);
}

ncclResult_t defer(ncclComm_t comm, std::function<void()> call) {
  require(group.depth > 0, "one thread drives all ranks, so its NCCL calls must be grouped");
  require(comm->unfinished.empty(), "a communicator was used while NCCL still reported ncclInProgress");
  group.calls.emplace_back(comm, std::move(call));
  return ncclSuccess;
}

DType dtype_of(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return DType::u8;
    case ncclInt64: return DType::i64;
    case ncclFloat16: return DType::f16;
    case ncclBfloat16: return DType::bf16;
    case ncclFloat32: return DType::f32;
    case ncclFloat64: return DType::f64;
    default: violation("that NCCL type is not simulated");
  }
}

ncclResult_t call(Signature signature, const void* send, void* receive, ncclComm_t comm, cudaStream_t handle) {
  const auto lock = lock_machine();
  if (should_fail(Failure::nccl_call)) return group.error = ncclSystemError;
  Stream& stream = resolve(handle);
  const std::size_t bytes = signature.count * element_size(signature.dtype);
  require(stream.device == comm->device && owner_of(send, bytes) == comm->device &&
              owner_of(receive, bytes) == comm->device,
          "a collective's stream or buffer is not on its rank's device");
  return defer(comm, [=, &stream] {
    stream.push_collective(
        [=, in_graphs = comm->in_graphs](Stream& own) { arrive(comm, signature, send, receive, own); });
  });
}

ncclResult_t broadcast(const void* send, void* receive, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t comm, cudaStream_t stream) {
  return call({false, count, dtype_of(type), root}, send, receive, comm, stream);
}

ncclResult_t reduce(const void* send, void* receive, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                    ncclComm_t comm, cudaStream_t stream) {
  require(op == ncclSum, "only sums are simulated");
  return call({true, count, dtype_of(type), root}, send, receive, comm, stream);
}

ncclResult_t all_reduce(const void* send, void* receive, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                        ncclComm_t comm, cudaStream_t stream) {
  require(op == ncclSum || op == ncclMax || op == ncclMin, "only sums and extremes are simulated");
  return call({true, count, dtype_of(type), -1, op}, send, receive, comm, stream);
}

ncclResult_t group_start() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t group_end() {
  const auto lock = lock_machine();
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  Group closed = std::exchange(group, {});
  if (closed.error != ncclSuccess || closed.calls.empty()) return closed.error;
  for (auto& [comm, call] : closed.calls) comm->unfinished.push_back(std::move(call));
  return ncclInProgress;
}

ncclResult_t get_state(ncclComm_t comm, ncclResult_t* state) {
  const auto lock = lock_machine();
  comm->was_asked = !comm->was_asked && !comm->unfinished.empty();
  if (comm->was_asked || std::ranges::count(clique_of(comm).devices, -1) > 0) {
    *state = ncclInProgress;
    return ncclSuccess;
  }
  // A failure shows only once the work is under way.
  *state = comm->unfinished.empty() ? clique_of(comm).error : ncclSuccess;
  for (const auto& call : std::exchange(comm->unfinished, {})) call();
  return ncclSuccess;
}

ncclResult_t make_id(ncclUniqueId* id) {
  static std::uint64_t made = 0;
  const auto lock = lock_machine();
  *id = {};
  std::memcpy(id->internal, &++made, sizeof made);
  return ncclSuccess;
}

ncclResult_t join(ncclComm_t* result, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  static auto& cliques = *new std::map<std::string, std::weak_ptr<Clique>>;
  const auto lock = lock_machine();
  require(config != nullptr && config->blocking == 0, "only non-blocking communicators are simulated");
  if (should_fail(Failure::nccl_call)) return group.error = ncclSystemError;
  std::weak_ptr<Clique>& known = cliques[std::string(id.internal, sizeof id.internal)];
  const auto clique = known.expired() ? std::make_shared<Clique>() : known.lock();
  known = clique;
  clique->devices.resize(static_cast<std::size_t>(ranks), -1);
  if (std::ranges::count(clique->devices, current_device) > 0) return group.error = ncclInvalidUsage;
  clique->devices.at(static_cast<std::size_t>(rank)) = current_device;
  clique->threads.push_back(std::this_thread::get_id());
  clique->is_aborted.resize(clique->devices.size());
  *result = new ncclComm{clique, rank, current_device};
  ++machine().counters.resources;
  return defer(*result, [] {});
}

// The rank's queued collectives end with nothing done, and the others' never do. It then waits for its graphs to go.
ncclResult_t abort_rank(ncclComm_t comm) {
  auto lock = lock_machine();
  clique_of(comm).is_aborted[static_cast<std::size_t>(comm->rank)] = true;
  comm->unfinished.clear();
  for (int waits = 0; comm->in_graphs.use_count() > 1; ++waits) {
    require(waits < 30'000, "ncclCommAbort waits for a graph that is never destroyed, and would hang");
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
  delete comm;
  --machine().counters.resources;
  return ncclSuccess;
}

ncclResult_t get_version(int* version) {
  const auto lock = lock_machine();
  *version = machine().nccl_version;
  return ncclSuccess;
}

const char* error_string(ncclResult_t result) {
  return result == ncclSystemError ? "injected NCCL failure" : "a call broke NCCL's rules";
}

}  // namespace

Symbols nccl_symbols() {
  return {SHEAF_EXPORT(ncclGetVersion, get_version),  SHEAF_EXPORT(ncclGetUniqueId, make_id),
          SHEAF_EXPORT(ncclCommInitRankConfig, join), SHEAF_EXPORT(ncclCommGetAsyncError, get_state),
          SHEAF_EXPORT(ncclCommAbort, abort_rank),    SHEAF_EXPORT(ncclGetErrorString, error_string),
          SHEAF_EXPORT(ncclGroupStart, group_start),  SHEAF_EXPORT(ncclGroupEnd, group_end),
          SHEAF_EXPORT(ncclBroadcast, broadcast),     SHEAF_EXPORT(ncclReduce, reduce),
          SHEAF_EXPORT(ncclAllReduce, all_reduce)};
}

}  // namespace sheaf::simulator
