#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "sheaf/parallel/scatter_gather.h"

namespace sheaf::detail {
class World;
struct WorldAccess;
}  // namespace sheaf::detail

namespace sheaf::parallel {

enum class ReduceOp : std::uint8_t { sum, mean, max, min };

struct ProcessGroupOptions {
  /// How long a rank waits for the others in any one call.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
  /// By default the GPU of this rank's place on its machine or, with no GPU, `cpu:0`.
  std::optional<Device> device = {};
};

/// The processes that train together, each a rank with one device. Get it from `mpi::world()` in <sheaf/mpi.h>.
///
/// Every rank makes the same collective calls in the same order. They take any Value and give new tensors, with no
/// gradient history. A tensor is on the CPU, or on its rank's `device()`, and then NCCL carries it.
///
/// If the ranks disagree, or one refuses its argument, all throw and the group goes on. If one exits or misses the
/// timeout, the others throw, and so does every later call.
class ProcessGroup {
 public:
  /// A world of one.
  explicit ProcessGroup(const ProcessGroupOptions& options = {});

  int rank() const;
  int size() const;
  /// This rank's place among those on its machine.
  int local_rank() const;
  Device device() const;

  /// The value that `root` passed. The others' is not read.
  Value broadcast(const Value& value, int root = 0) const;
  /// Combines tensors and numbers over all ranks. The structure, the shapes and any strings must be the same.
  Value all_reduce(const Value& value, ReduceOp op = ReduceOp::sum) const;
  /// `parallel::gather` of all ranks' values, on every rank's device.
  Value gather(const Value& value, const GatherOptions& options = {}) const;
  /// Returns once every rank has called it.
  void barrier() const;

 private:
  friend detail::WorldAccess;
  explicit ProcessGroup(std::shared_ptr<detail::World> world) : world_(std::move(world)) {}

  std::shared_ptr<detail::World> world_;
};

}  // namespace sheaf::parallel
