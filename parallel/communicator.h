#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// Collectives among the devices of one process. One thread drives them all, so a replica that fails can never leave
/// the others waiting in a collective.
///
/// Each call takes one buffer per device, in the communicator's order: contiguous, not empty, and alike in type and
/// size. Like an op, it takes its place in the order of each device's work and may return before it is done.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Copies the first buffer to the others. Any type.
  virtual void broadcast(std::span<const Tensor> buffers) = 0;
  /// Adds the others to the first buffer. Floating point.
  virtual void reduce(std::span<const Tensor> buffers) = 0;
};

/// For `cpu:N`.
std::unique_ptr<Communicator> make_host_communicator();
/// For two or more distinct GPUs. Without NCCL, throws an Error that says how to get it.
std::unique_ptr<Communicator> make_nccl_communicator(const std::vector<Device>& devices);

}  // namespace sheaf::detail
