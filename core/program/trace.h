#pragma once

// What one run of a captured function depended on and changed, outside the device's own work.
//
// A graph holds bare addresses, and replays no host code. Its trace says whether those addresses still mean what they
// did, and repeats the host's bookkeeping. It keeps nothing alive, since a tensor's end is the sign of a stale graph.

#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/tensor/impl.h"

namespace sheaf::detail {

class Trace final : public Observer {
 public:
  /// It puts any other processes that the run meets in `peers`.
  Trace(Device device, std::shared_ptr<Peers>& peers);
  /// The one that follows this thread, or null.
  static const Trace* current();
  /// Tells its run from every other.
  std::uint64_t serial() const { return serial_; }

  void on_job(const Job& job) override;
  void on_new(Storage& storage) override;
  void on_look(TensorImpl& tensor) override;
  void on_flag(const std::shared_ptr<const std::atomic<bool>>& flag) override;
  void on_history(const TensorImpl& tensor) override;
  void on_peers(const std::shared_ptr<Peers>& peers) override { *peers_ = peers; }
  /// The function's copy of an input, which is its own for one run only.
  void note_input(const TensorImpl& tensor) { memory_of(tensor.address()).is_input = true; }
  /// The tensors from outside that the run has given a history. Call this before `finish`.
  std::vector<Tensor> take_histories() { return std::exchange(histories_, {}); }
  /// Counts a tensor as used, though no job may have touched it.
  void note(const TensorImpl& tensor) { memory_of(tensor.address()); }

  /// Call once the run's temporaries are gone. Returns why a replay would not do what the function does, if so.
  std::string finish();
  /// The same, if the run before used a tensor from outside that this one did not: the function has put another in its
  /// place, and something still holds the old one.
  std::string flaw_after(const Trace& before) const;

  /// The run's memory is gone or has been replaced, so it can never be replayed.
  bool is_stale() const;
  /// Whether the flags and the leaves are as the run found them. Not for a stale trace.
  bool applies_now() const;
  /// The memory on the device that outlives the run.
  std::span<const Range> ranges() const { return ranges_; }
  /// Changes the leaves as the run did.
  void repeat_effects() const;
  /// For a run whose work was lost: the gradients that it claims to have made do not exist.
  void retract_gradients() const;

  bool uses(const Storage& storage) const { return find(storage) != nullptr; }
  bool writes(const Storage& storage) const;

 private:
  struct Memory {
    Storage* storage;
    std::weak_ptr<void> lifetime;
    /// That of its first use, for a message.
    Shape shape = {};
    Device device = {};
    bool is_new = false, is_input = false, is_written = false, is_exposed = false;
    std::uint64_t version = 0;
    std::uint32_t generation = 0;
    /// As the run found them.
    std::uintptr_t trained_leaves = 0;
  };

  struct LeafState {
    bool operator==(const LeafState&) const = default;
    bool requires_grad, has_grad;
  };

  struct LeafUse {
    TensorImpl* tensor;
    std::weak_ptr<void> lifetime;
    /// The gradient's memory: as the run found it until `finish`, and then as it left it, or null if it had no part.
    const Storage* buffer;
    LeafState before, after;
  };

  struct FlagUse {
    std::shared_ptr<const std::atomic<bool>> flag;
    bool value;
  };

  static LeafState state_of(const TensorImpl& leaf);
  const Memory* find(const Storage& storage) const;
  Memory& memory_of(const Address& address);
  std::string flaw_of(const Memory& memory) const;

  Device device_;
  std::shared_ptr<Peers>* peers_;
  std::uint64_t serial_;
  std::vector<Memory> memories_;
  /// Places in those two lists. An address may be used again, and then leads to its latest owner.
  std::unordered_map<const Storage*, std::size_t> memory_at_;
  std::unordered_map<const TensorImpl*, std::size_t> leaf_at_;
  std::vector<LeafUse> leaves_;
  std::vector<FlagUse> flags_;
  std::vector<Range> ranges_;
  std::vector<Tensor> histories_;
};

}  // namespace sheaf::detail
