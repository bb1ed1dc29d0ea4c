#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "parallel/mirror.h"
#include "parallel/replayed_call.h"
#include "parallel/workers.h"
#include "sheaf/parallel/data_parallel.h"

namespace sheaf::detail {

class Backward;

/// Runs one function on every device, as a single node of the gradient graph.
class ReplicaSet : public std::enable_shared_from_this<ReplicaSet> {
 public:
  /// Runs the devices' backward passes by calling its second argument, and returns each source's gradient.
  using Exchange = std::function<PoolVector<Tensor>(Mirror&, const std::function<void()>&)>;

  /// Calls hold `mutex`. A rank passes its group's, since two locks would be taken in both orders.
  ReplicaSet(const std::vector<Device>& device_list, parallel::DataParallelOptions chosen,
             MirrorOptions mirror_options = {},
             std::shared_ptr<std::recursive_mutex> mutex = std::make_shared<std::recursive_mutex>());
  ~ReplicaSet();

  /// Returns `body(shard, index)` from each worker that has a shard. `module` may be null. Without an `exchange`, the
  /// gradients are summed over the devices.
  std::vector<Value> run(const nn::Module* module, std::vector<Value> shards,
                         const std::function<Value(Value, std::size_t)>& body, Exchange exchange = {});

  /// Throws inside a captured step. Only a rank's set, which has one device, can be part of one.
  static void refuse_capture();
  /// On a worker: `body(input)`, replayed if the options say so.
  Value call_on(std::size_t index, const Value& input, const ReplayedCall::Body& body);
  std::int64_t replays() const;

  const std::vector<Device> devices;
  const parallel::DataParallelOptions options;

 private:
  struct Call;

  void mirror_module(const nn::Module* module);
  void on_workers(Mirror& mirror, std::size_t count, const std::function<void(std::size_t)>& task);
  void backward(Call& call, Backward& pass);

  MirrorOptions mirror_options_;
  std::shared_ptr<std::recursive_mutex> mutex_;
  std::unique_ptr<Communicator> communicator_;
  /// A graph keeps the one that it was made with.
  std::shared_ptr<Mirror> mirror_;
  /// Every parameter and buffer as the module last listed them, ties included.
  std::vector<const TensorImpl*> listed_;
  /// Those of the module's RunningNorms.
  std::vector<RunningMoments> running_moments_;
  /// One for each device, or none.
  std::deque<ReplayedCall> replayed_;
  Workers workers_;
};

}  // namespace sheaf::detail
