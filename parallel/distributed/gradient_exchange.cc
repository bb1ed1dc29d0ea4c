#include "parallel/distributed/gradient_exchange.h"

#include <algorithm>

#include "core/base/fail.h"
#include "sheaf/autograd.h"

namespace sheaf::detail {
namespace {

class BucketQueue {
 public:
  BucketQueue(World& world, const Mirror& mirror, double weight)
      : world_(world),
        mirror_(mirror),
        buckets_(mirror.gradients().buckets()),
        weight_(weight),
        waiting_(buckets_.size()) {
    for (std::size_t b = 0; b < buckets_.size(); ++b) {
      for (const std::size_t source : buckets_[b].members) {
        ++waiting_[b];
        hooks_.push_back(on_grad_ready(mirror.copy(source, 0), [this, b](const Tensor& /*leaf*/) {
          --waiting_[b];
          while (sent_ < buckets_.size() && waiting_[sent_] == 0) send_next();
        }));
      }
    }
  }

  /// For the buckets that hold a parameter which this rank did not use, and those behind them.
  void send_rest() {
    while (sent_ < buckets_.size()) send_next();
  }

 private:
  void send_next() {
    const auto& [flat, members] = buckets_[sent_++];
    for (const std::size_t source : members) {
      if (!mirror_.copy(source, 0).grad().defined()) mirror_.gradients().place(source, 0).zero_();
    }
    // A rank with no rows has a mean of NaN, which must not spread.
    if (weight_ != 1) weight_ == 0 ? flat[0].zero_() : flat[0].mul_(weight_);
    world_.start_all_reduce(flat[0], parallel::ReduceOp::sum);
  }

  World& world_;
  const Mirror& mirror_;
  const std::vector<Buckets::Bucket>& buckets_;
  double weight_;
  /// For each bucket, the gradients that are yet to come.
  std::vector<int> waiting_;
  std::size_t sent_ = 0;
  std::vector<HookHandle> hooks_;
};

}  // namespace

PoolVector<Tensor> exchange_gradients(World& world, Mirror& mirror, std::uint64_t call, double weight,
                                      const std::function<void()>& backward) {
  const std::string op = fmt::format("DistributedDataParallel's backward pass of call {}", call);
  const auto lock = world.enter(op.c_str());
  const std::size_t count = mirror.sources().size();
  // No bucket leaves before all ranks are known to be in the same pass, with the same buckets.
  const std::vector<std::string> trained = world.roll_call(op, [&] {
    std::string flags;
    for (std::size_t source = 0; source < count; ++source) flags += mirror.gradients().has(source) ? '1' : '0';
    return flags;
  });
  for (std::size_t rank = 1; rank < trained.size(); ++rank) {
    if (trained[rank] != trained[0]) fail("{}: rank 0 and rank {} have frozen different parameters", op, rank);
  }
  BucketQueue queue(world, mirror, weight);
  const std::vector<std::string> used = world.roll_call(op, [&] {
    try {
      backward();
    } catch (...) {
      queue.send_rest();  // The others have started theirs, and this lets the group go on.
      throw;
    }
    queue.send_rest();
    std::string flags;
    for (std::size_t source = 0; source < count; ++source) flags += mirror.copy(source, 0).grad().defined() ? '1' : '0';
    return flags;
  });
  world.finish(op);

  PoolVector<Tensor> gradients(count);
  for (std::size_t source = 0; source < count; ++source) {
    const auto has_it = [&](const std::string& flags) { return flags[source] == '1'; };
    if (std::any_of(used.begin(), used.end(), has_it)) gradients[source] = mirror.gradients().place(source, 0);
  }
  return gradients;
}

}  // namespace sheaf::detail
