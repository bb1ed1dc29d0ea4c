#pragma once

#include "parallel/distributed/world.h"
#include "parallel/mirror.h"

namespace sheaf::detail {

/// Runs a rank's backward pass and averages the gradients with the other ranks', this one's counting for `weight`.
/// Returns each source's gradient, undefined if no rank had one.
///
/// A bucket leaves as soon as its gradients and those of all earlier buckets are complete, while the pass goes on. The
/// order is fixed because every rank must start the same collectives in the same order, whatever its graph is like.
PoolVector<Tensor> exchange_gradients(World& world, Mirror& mirror, std::uint64_t call, double weight,
                                      const std::function<void()>& backward);

}  // namespace sheaf::detail
