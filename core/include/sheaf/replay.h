#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sheaf/random.h"
#include "sheaf/tensordict.h"

namespace sheaf {

namespace detail {

/// Weights with their sums and minima, in levels, so that a draw or a change visits only a few of them.
class PriorityTree {
 public:
  /// Weights lie between these, so that their sum is positive and finite. The lower stands for 0, and is no minimum.
  static constexpr double lowest = 1e-300, highest = 1e290;

  PriorityTree() = default;
  /// All weights are 0, and count for no minimum until they are set.
  PriorityTree(std::int64_t size, Device device);

  /// f64, and perhaps longer than `size`.
  const Tensor& weights() const { return sums_.front(); }
  Tensor least() const;
  /// Where positions repeat, so must their weights.
  void set(const Tensor& positions, const Tensor& weights) const;
  Tensor draw(std::int64_t count, const std::optional<Generator>& generator) const;

 private:
  /// From the weights up.
  std::vector<Tensor> sums_, minima_;
};

}  // namespace detail

struct ReplayOptions {
  Device device = {};
  /// The entry that marks the last step of an episode. Only slices need it.
  Key done_key = "next/done";
  /// By default, the device's.
  std::optional<Generator> generator = {};
};

/// The latest steps of one environment or of several, in a ring on one device. The first write fixes the keys, shapes
/// and types, and the number of environments. Writing and sampling never wait for a GPU, and can be captured. A refused
/// call changes nothing.
class ReplayBuffer {
 public:
  /// `capacity` counts the rows of all environments together, and is rounded down to as many for each.
  explicit ReplayBuffer(std::int64_t capacity, const ReplayOptions& options = {});
  ReplayBuffer(ReplayBuffer&&) = default;
  ReplayBuffer& operator=(ReplayBuffer&&) = default;
  virtual ~ReplayBuffer() = default;

  /// Copies in steps of batch size [time] or [time, environments], over the oldest. Returns the index of each.
  Tensor extend(const TensorDict& steps);
  /// The same for one step, of batch size [] or [environments].
  Tensor add(const TensorDict& step);
  /// Drops all rows, and forgets their keys.
  virtual void clear();

  /// Rows drawn with replacement, each as likely as any other.
  virtual TensorDict sample(std::int64_t batch_size) const;
  /// Runs of successive steps of one episode, with batch size [count, length]. Each such run is as likely as any other.
  TensorDict sample_slices(std::int64_t count, std::int64_t length) const;

  /// A copy of all that it holds, oldest first, with batch size [time, environments]. Waits for the device.
  TensorDict contents() const;
  /// The rows that it holds. Waits for the device.
  std::int64_t size() const;
  std::int64_t capacity() const { return capacity_; }
  Device device() const { return options_.device; }

  /// It shares the buffer's memory, so save or clone it before the next write. Waits for the device.
  virtual TensorDict state_dict() const;
  /// Takes the state of a buffer of the same kind and capacity, from any device.
  virtual void load_state_dict(const TensorDict& state);

 protected:
  /// Throws if the buffer cannot take rows with these keys.
  virtual void check_keys(const TensorDict& /*steps*/) const {}
  /// Hears which rows have been written.
  virtual void on_write(const Tensor& /*indices*/) {}

  /// Throws if there are none.
  const TensorDict& rows(const char* op) const;
  /// `size`, on the device.
  const Tensor& filled() const { return filled_; }
  const ReplayOptions& options() const { return options_; }

 private:
  void make_room(const TensorDict& steps);
  void note_ages(const Tensor& done, const Tensor& indices) const;

  std::int64_t capacity_, environments_ = 0;
  ReplayOptions options_;
  /// Step `t` of environment `e` is in row `t * environments_ + e`, round the ring.
  TensorDict rows_;
  /// The counts are on the device, so that a captured step follows them.
  Tensor next_, filled_;
  /// For each row, how many steps of its episode came before it, or -1. Then the same for each environment's next step.
  Tensor ages_, next_ages_;
};

struct PrioritizedReplayOptions {
  /// A row's chance is in proportion to `(priority + eps)` to the power of `alpha`.
  double alpha = 0.7;
  /// How far "priority_weight" makes up for that: not at all at 0, and wholly at 1.
  double beta = 0.5;
  double eps = 1e-8;
  Device device = {};
  Key done_key = "next/done";
  std::optional<Generator> generator = {};
};

/// Samples rows by their priorities. A new row gets the highest priority so far, which is 1 at first. Slices take no
/// notice of priorities.
class PrioritizedReplayBuffer : public ReplayBuffer {
 public:
  explicit PrioritizedReplayBuffer(std::int64_t capacity, const PrioritizedReplayOptions& options = {});

  /// Adds each row's "index", and the "priority_weight" for its loss, which is 1 for the least likely row of the
  /// buffer.
  TensorDict sample(std::int64_t batch_size) const override;
  /// Takes a priority for each index, or one for all. Where an index repeats, the last counts. If a priority is
  /// negative or not finite, or an index has no row, none is changed. With tensors on a GPU, that throws at the next
  /// synchronisation.
  void update_priority(const Tensor& index, const Tensor& priority);
  /// A captured step follows it.
  void set_beta(double beta);

  void clear() override;
  TensorDict state_dict() const override;
  void load_state_dict(const TensorDict& state) override;

 private:
  void check_keys(const TensorDict& steps) const override;
  void on_write(const Tensor& indices) override;

  double alpha_, eps_;
  Tensor beta_, highest_weight_;
  detail::PriorityTree tree_;
};

}  // namespace sheaf
