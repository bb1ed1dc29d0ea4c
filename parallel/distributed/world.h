#pragma once

#include <mutex>
#include <vector>

#include "core/jobs/backend.h"
#include "parallel/distributed/transport.h"

namespace sheaf::detail {

/// A rank's view of the others, in which nothing hangs.
///
/// Every collective call has a roll call, in which each rank tells each other what it is doing, or why it cannot. So a
/// rank that disagrees, fails, exits or stalls is named, where a bare collective would just never finish.
class World final : public Peers, public std::enable_shared_from_this<World> {
 public:
  /// A null transport makes a world of one.
  World(std::unique_ptr<Transport> transport, const parallel::ProcessGroupOptions& options);
  ~World();

  int rank() const { return transport_ ? transport_->rank : 0; }
  int size() const { return transport_ ? transport_->size : 1; }
  int local_rank() const { return transport_ ? transport_->local_rank : 0; }
  Device device() const { return device_; }

  /// Hold this for the whole of a collective call. Throws once the group is broken.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> enter(const char* op);
  const std::shared_ptr<std::recursive_mutex>& mutex() const { return mutex_; }

  /// Runs `prepare`, and returns what it gave on each rank. If it throws on any, all throw.
  std::vector<std::string> roll_call(const std::string& op, const std::function<std::string()>& prepare);

  /// The same on all ranks, if they ask just after a roll call. It tells one module or call from another.
  std::uint64_t next_number() { return ++numbers_; }

  /// Throws unless this rank can send `x`.
  void check_device(const char* op, const Tensor& x) const;
  /// Brings up NCCL if it is not yet. All ranks call this before their first collective on a GPU.
  void connect_gpus();

  /// These work in place on a contiguous tensor, which is not to be touched until `finish`. A real or i64 one can be
  /// reduced, and `op` is not `mean`.
  void start_all_reduce(const Tensor& buffer, parallel::ReduceOp op);
  void start_broadcast(const Tensor& buffer, int root);
  void finish(const std::string& op);

  /// Tells the others that this rank is gone. False if the group was broken.
  bool leave() noexcept;

  void run(const Collective& job) override;
  std::vector<std::string> vote(const std::function<std::string()>& own) override;
  std::uint64_t meetings() const override { return meetings_; }
  void meet_after_capture() noexcept override;
  void follow_graph() override;

 private:
  void start_in_turn(const Tensor& buffer, int root, ReduceOp op);
  /// Polls until `is_done`. At the timeout it breaks the group, with what `missing` says.
  void await(const std::string& op, const std::function<bool()>& is_done, const std::function<std::string()>& missing);
  [[noreturn]] void give_up(const std::string& op, const std::string& reason);

  std::unique_ptr<Transport> transport_;
  std::unique_ptr<GpuCollectives> gpu_;
  std::chrono::duration<double> timeout_;
  Device device_;
  std::shared_ptr<std::recursive_mutex> mutex_ = std::make_shared<std::recursive_mutex>();
  /// Why the group is broken, if it is.
  std::string failure_;
  bool has_started_collectives_ = false;
  std::uint64_t numbers_ = 0, meetings_ = 0;
  /// Collective::turn, for each device.
  std::vector<Tensor> turns_;
  /// Half-precision host tensors, and the f32 copies that travel for them.
  std::vector<std::pair<Tensor, Tensor>> widened_;
};

struct WorldAccess {
  static parallel::ProcessGroup group_of(std::shared_ptr<World> world) {
    return parallel::ProcessGroup(std::move(world));
  }
  static World& world_of(const parallel::ProcessGroup& group) { return *group.world_; }
};

}  // namespace sheaf::detail
