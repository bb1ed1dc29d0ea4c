#pragma once

// What carries data between ranks: MPI for host memory, and NCCL for GPUs.

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "sheaf/parallel/process_group.h"

namespace sheaf::detail {

/// One rank's end of collectives. They work in place on contiguous tensors that are not empty, and all ranks start the
/// same ones in the same order.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// The tensor is i64 or real, and not half precision on the host. `op` is not `mean`.
  virtual void start_all_reduce(const Tensor& buffer, parallel::ReduceOp op) = 0;
  virtual void start_broadcast(const Tensor& buffer, int root) = 0;
};

/// For host memory. No call waits.
class Transport : public Collectives {
 public:
  /// Messages from one rank to another arrive in order.
  virtual void send_to_others(const std::string& message) = 0;
  virtual std::optional<std::string> receive(int from) = 0;
  /// Moves things along, and says whether all that was started or sent is done.
  virtual bool is_idle() = 0;

  int rank = 0, size = 1, local_rank = 0;
};

/// For one GPU. A collective follows the device's earlier work, and runs beside its later work.
class GpuCollectives : public Collectives {
 public:
  /// Makes the device's later work wait for all that was started.
  virtual void join() = 0;
  /// Puts the timeout on the device's work so far. In a capture, collectives become part of the graph instead of
  /// starting, so this follows each launch of it.
  virtual void follow_graph() = 0;
  /// Throws if a collective has failed.
  virtual void require_health() = 0;
};

/// Bytes that tell this GPU from every other, whatever number a process gives it. Without NCCL, throws.
std::string identity_of_gpu(Device device);

/// All ranks call this. `share` returns the text that rank 0 passed to it. Without NCCL, throws.
std::unique_ptr<GpuCollectives> make_nccl_rank(Device device, int rank, int size, std::chrono::duration<double> timeout,
                                               const std::function<std::string(const std::string&)>& share);

}  // namespace sheaf::detail
