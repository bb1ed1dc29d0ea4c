#pragma once

#include <vector>

#include "core/tensor/impl.h"
#include "core/tensor/replica.h"
#include "nn/modules/norms.h"
#include "parallel/buckets.h"
#include "parallel/communicator.h"

namespace sheaf::detail {

struct MirrorOptions {
  /// The first device's Replica::index.
  int first_index = 0;
  std::size_t gradient_bucket_bytes = SIZE_MAX;
  /// Keeps room for all that has ever been trained, so that freezing and thawing at each step allocates nothing. Ranks
  /// cannot, since their pasts may differ.
  bool keeps_room = true;
};

/// Each device's copy of a module's parameters and buffers, and of their gradients.
///
/// The first device's copies share the sources' memory, but are leaves of their own, so that their gradients collect
/// in the buckets like everyone's.
class Mirror : Immovable {
 public:
  /// The sources are distinct, and on the first device.
  Mirror(std::vector<Tensor> sources, const std::vector<Device>& devices, MirrorOptions options);
  ~Mirror();

  const std::vector<Tensor>& sources() const { return sources_; }
  /// False once a source has been moved or converted.
  bool is_current() const;
  Replica& replica(std::size_t device) { return replicas_[device]; }

  const Tensor& copy(std::size_t source, std::size_t device) const {
    return copies_[source * devices_.size() + device];
  }
  const Buckets& gradients() const { return gradients_; }

  /// Before a forward pass: broadcasts the buckets in which something has changed.
  void refresh(Communicator& communicator);

  /// After it: gives the sources of these statistics what the other devices have added to their copies.
  void pool(const RunningMoments& moments) const;

  /// Before a backward pass: gives each copy that needs it an empty place for its gradient.
  void clear_gradients();
  /// After it: sums the devices' gradients, and returns each source's, undefined if none had one. They stay valid until
  /// the next backward pass.
  PoolVector<Tensor> reduce_gradients(Communicator& communicator, std::size_t active_devices);

 private:
  /// Changes when any copy of this source does, and the first copy is the source.
  std::uint64_t stamp(std::size_t source) const;
  void follow_requires_grad() const;

  std::vector<Tensor> sources_;
  std::vector<Device> devices_;
  MirrorOptions options_;
  Buckets values_, gradients_;
  /// Those of other sets of trained sources, so that going back and forth between a few allocates nothing.
  std::vector<Buckets> spare_gradients_;
  std::vector<Tensor> copies_;
  std::vector<std::uint64_t> stamps_;
  std::vector<Replica> replicas_;
};

}  // namespace sheaf::detail
